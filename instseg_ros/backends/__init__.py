"""Ways to execute a model's stages. No backend knows a model by name."""
