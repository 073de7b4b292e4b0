description: A starter, decoupled SOLO with light heads, ResNet-50, COCO
family: solo
weights: bundled://solo.safetensors
backbone: resnet50
pyramid: starter
input_size: 550
short_side: 422
head: decoupled
grids: [60, 31, 16, 8, 4]
window_width: 64
min_cells: [1, 4, 8, 16, 32]
candidate_score: 0.05
min_score: 0.02
class_convs: 0
mask_convs: 2
width: 32
