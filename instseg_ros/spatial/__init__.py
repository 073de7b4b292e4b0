"""From masks and depth to objects in 3D. Nothing here imports torch."""
