# Parameters for upsnet.launch.py. docs/ros.md lists them all.
/**:
  ros__parameters:
    model: upsnet
