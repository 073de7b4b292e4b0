description: SOLOv2, ResNet-50, COCO
family: solo
weights: https://download.openmmlab.com/mmdetection/v2.0/solov2/solov2_r50_fpn_3x_coco/solov2_r50_fpn_3x_coco_20220512_125856-fed092d4.pth
classes_of: yolact_base
backbone: resnet50
pyramid: p2
head: dynamic
input_size: 1333
short_side: 800
letterbox: true
pixel_mean: [123.675, 116.28, 103.53]
pixel_std: [58.395, 57.12, 57.375]
group_norm: true
