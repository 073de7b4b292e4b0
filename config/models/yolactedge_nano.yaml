description: A starter for CPUs, a narrow YolactEdge with flow, COCO
family: yolact
weights: bundled://yolactedge_nano.safetensors
backbone: resnet50
channels: 96
prior_ratios: [1]
prior_scales: [32, 64, 128, 256, 384]
input_size: 390
short_side: 262
