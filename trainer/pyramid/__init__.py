"""Training every family that is a `PyramidModel`."""
