description: SOLO as in its paper, ResNet-50
family: solo
backbone: resnet50
pyramid: p2
head: plain
input_size: 1333
short_side: 800
letterbox: true
pixel_mean: [123.675, 116.28, 103.53]
pixel_std: [58.395, 57.12, 57.375]
group_norm: true
class_convs: 7
mask_convs: 7
width: 256
