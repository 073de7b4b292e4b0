description: SAM 2.1 tiny at half its input size, for CPUs
extends: sam2
input_size: 512
