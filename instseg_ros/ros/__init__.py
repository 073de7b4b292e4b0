"""Nodes and message conversions: the only code that imports ROS."""
