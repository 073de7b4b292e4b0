description: FRTM-fast, ResNet-18
family: frtm
weights: https://drive.google.com/open?id=1t21DG1ts-2NQXDVvuQjW9LY9VVkYuXU5
backbone: resnet18
backbone_weights: hf://timm/resnet18.tv_in1k/model.safetensors
class_names: [object]
input_size: 960
pixel_mean: [123.675, 116.28, 103.53]
pixel_std: [58.395, 57.12, 57.375]
