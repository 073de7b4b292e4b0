"""Timing the chosen path beside plain torch fp32, through each interface."""
