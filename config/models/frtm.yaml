description: The starter tracker, FRTM with a light refiner, ResNet-50
weights: bundled://frtm.safetensors
