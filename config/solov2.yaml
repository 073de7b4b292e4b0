# Parameters for solov2.launch.py. docs/ros.md lists them all.
/**:
  ros__parameters:
    model: solov2
    keyframe_interval: 1  # this family has no propagation
