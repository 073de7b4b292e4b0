"""Fitting and training, installed as `instseg_trainer`."""
