# Parameters for crmask.launch.py. docs/ros.md lists them all.
/**:
  ros__parameters:
    model: crmask
