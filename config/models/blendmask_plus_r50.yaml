description: BlendMask++ as in its paper, ResNet-50
extends: crmask_r50
masks: blended
rank: 3
mask_width: 128
