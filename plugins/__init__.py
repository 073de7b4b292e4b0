"""Optional model families, installed as `instseg_plugins`.

A module here is found by its file name and imported only when a config names it as `family`.
docs/architecture.md describes what it must define.
"""
