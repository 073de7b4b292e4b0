# Parameters for yolactedge.launch.py. docs/ros.md lists them all.
/**:
  ros__parameters:
    model: yolactedge
