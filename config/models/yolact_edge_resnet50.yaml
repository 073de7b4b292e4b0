description: YolactEdge, ResNet-50, COCO
extends: yolact_resnet50
weights: https://drive.google.com/file/d/15TRS8MNNe3pmjilonRy9OSdJdCPl5DhN/view
