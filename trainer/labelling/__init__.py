"""Drafting labelme files with large models, for a person to correct."""
