"""Tensor operations with no weights: boxes, suppression, masks and warping."""
