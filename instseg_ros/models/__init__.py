"""Model families, and the files that hold their weights."""
