description: YOLACT, ResNet-50, COCO
extends: yolact_base
weights: hf://dbolya/yolact-resnet50/yolact_resnet50_54_800000.pth
backbone: resnet50
