description: CRMask as in its paper, ResNet-50
family: fcos
backbone: resnet50
pyramid: p3
masks: units
input_size: 1333
short_side: 800
letterbox: true
pixel_mean: [123.675, 116.28, 103.53]
pixel_std: [58.395, 57.12, 57.375]
group_norm: true
nms_iou: 0.6
