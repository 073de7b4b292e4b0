# Parameters for solov2.launch.py. docs/ros.md lists them all.
/**:
  ros__parameters:
    model: solov2
