"""Models that other tools exported to ONNX: YOLO-seg and RF-DETR-Seg. Neither tool is imported."""
