description: A starter, BlendMask++ with light heads, ResNet-50, COCO
family: fcos
weights: bundled://blendmask_plus.safetensors
backbone: resnet50
pyramid: starter
input_size: 550
short_side: 422
masks: blended
rank: 3
class_convs: 0
box_convs: 1
width: 64
mask_convs: 2
mask_width: 32
unit_kernel: 1
blend_side: 40
candidate_score: 0.02
