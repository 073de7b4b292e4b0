"""The `instseg` command: argument parsing and printing."""
