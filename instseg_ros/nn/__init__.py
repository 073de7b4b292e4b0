"""Network parts. Attribute names follow the published checkpoints."""
