"""From a frame to instances: the public segmenter and its streams."""
