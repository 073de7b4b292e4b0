description: SAM 2.1 tiny, a tracker; needs the sam extra
family: sam2
weights: hf://facebook/sam2.1-hiera-tiny/model.safetensors
class_names: [object]
input_size: 1024
pixel_mean: [123.675, 116.28, 103.53]
pixel_std: [58.395, 57.12, 57.375]
