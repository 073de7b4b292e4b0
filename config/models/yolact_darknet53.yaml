description: YOLACT, Darknet-53, COCO
extends: yolact_base
weights: hf://dbolya/yolact-darknet53/yolact_darknet53_54_800000.pth
backbone: darknet53
pixel_mean: [0, 0, 0]
pixel_std: [255, 255, 255]
