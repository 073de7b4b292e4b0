description: A starter, SOLOv2 with light heads, ResNet-50, COCO
family: solo
weights: bundled://solov2.safetensors
backbone: resnet50
pyramid: starter
input_size: 550
short_side: 422
head: dynamic
grids: [60, 31, 16, 8, 4]
window_width: 64
min_cells: [1, 4, 8, 16, 32]
candidate_score: 0.05
min_score: 0.02
class_convs: 0
mask_convs: 1
width: 48
feature_width: 48
feature_convs: 1
kernel_size: 32
