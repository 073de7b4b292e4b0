# Parameters for frtm.launch.py. docs/tracking.md lists them all.
/**:
  ros__parameters:
    model: frtm
