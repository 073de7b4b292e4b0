description: YOLACT, ResNet-101 at 700 pixels, COCO
extends: yolact_base
weights: hf://dbolya/yolact-im700/yolact_im700_54_800000.pth
input_size: 700
prior_scales: [30, 61, 122, 244, 488]
