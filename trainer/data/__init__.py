"""Labelled data: reading each format, and keeping it on disk for training."""
