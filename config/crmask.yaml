# Parameters for crmask.launch.py. docs/ros.md lists them all.
/**:
  ros__parameters:
    model: crmask
    keyframe_interval: 1  # this family has no propagation
