"""Training YOLACT."""
