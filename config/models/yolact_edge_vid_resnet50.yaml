description: YolactEdge with flow, ResNet-50, YouTube-VIS
extends: yolact_edge_vid
weights: https://drive.google.com/file/d/1qvd4W28yzzXFb2wwGfYySv5HHzGU26XP/view
backbone: resnet50
