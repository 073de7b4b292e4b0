description: A starter, decoupled SOLO with light heads, ResNet-50, COCO
family: solo
weights: bundled://solo.safetensors
backbone: resnet50
pyramid: starter
input_size: 550
short_side: 422
head: decoupled
grids: [40, 30, 18, 10, 6]
scale_ranges: [[1, 48], [32, 96], [64, 192], [128, 384], [256, 2048]]
min_cells: [2, 4, 8, 16, 32]
candidate_score: 0.05
min_score: 0.02
class_convs: 0
mask_convs: 3
width: 48
