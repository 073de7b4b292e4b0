# Parameters for upsnet.launch.py. docs/ros.md lists them all.
/**:
  ros__parameters:
    model: upsnet
    keyframe_interval: 1  # this family has no propagation
