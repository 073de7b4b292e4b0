description: YolactEdge, MobileNetV2, COCO
extends: yolact_base
weights: https://drive.google.com/file/d/1L4N4VcykqE-D5JUgWW9zBd6WKmZPBAZQ/view
backbone: mobilenetv2
