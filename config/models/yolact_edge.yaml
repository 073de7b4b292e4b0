description: YolactEdge, ResNet-101, COCO
extends: yolact_base
weights: https://drive.google.com/file/d/1EAzO-vRDZ2hupUJ4JFSUi40lAZ5Jo-Bp/view
