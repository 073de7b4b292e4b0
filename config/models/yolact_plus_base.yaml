description: YOLACT++, ResNet-101, COCO
extends: yolact_base
weights: hf://dbolya/yolact-plus-base/yolact_plus_base_54_800000.pth
deformable: [0, 3, 3, 3]
prior_octaves: 3
square_priors: false
rescoring: true
