description: The starter, YolactEdge with flow, ResNet-50, COCO
weights: bundled://yolactedge.safetensors
