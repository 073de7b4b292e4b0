"""Fitting FeatFlowNet, with no labels."""
