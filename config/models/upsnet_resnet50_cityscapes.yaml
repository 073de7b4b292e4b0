description: UPSNet, ResNet-50, Cityscapes
extends: upsnet_resnet50_coco
weights: http://www.yuwenxiong.com/pretrained_model/upsnet_resnet_50_cityscapes_12000.pth
pooled_context: false
input_size: 2048
short_side: 1024
semantic_widths: [128, 128]
min_stuff: 0.001
semantic_weight: 1
panoptic_weight: 0.5
class_names: [person, rider, car, truck, bus, train, motorcycle, bicycle]
category_ids: [24, 25, 26, 27, 28, 31, 32, 33]
stuff_names: [road, sidewalk, building, wall, fence, pole, traffic light, traffic sign, vegetation, terrain, sky]
