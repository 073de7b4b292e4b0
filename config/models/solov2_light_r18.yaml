description: SOLOv2-light, ResNet-18, COCO
extends: solov2_r50
weights: https://download.openmmlab.com/mmdetection/v2.0/solov2/solov2_light_r18_fpn_3x_coco/solov2_light_r18_fpn_3x_coco_20220511_083717-75fa355b.pth
backbone: resnet18
input_size: 768
short_side: 448
scale_ranges: [[1, 56], [28, 112], [56, 224], [112, 448], [224, 896]]
class_convs: 2
mask_convs: 2
width: 256
kernel_size: 128
