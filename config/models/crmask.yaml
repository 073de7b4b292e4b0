description: A starter, CRMask with light heads, ResNet-50, COCO
family: fcos
weights: bundled://crmask.safetensors
backbone: resnet50
pyramid: starter
input_size: 550
short_side: 422
masks: units
class_convs: 0
box_convs: 1
width: 64
mask_convs: 2
mask_width: 32
box_taps: 6
rank: 7
candidate_score: 0.02
