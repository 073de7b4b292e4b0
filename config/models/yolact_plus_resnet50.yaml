description: YOLACT++, ResNet-50, COCO
extends: yolact_plus_base
weights: hf://dbolya/yolact-plus-resnet50/yolact_plus_resnet50_54_800000.pth
backbone: resnet50
deformable: [0, 1, 1, 1]
