"""Matrix NMS against sequential mask NMS, on 500 masks of SOLOv2's size. It fails below ten times the speed."""

import json
import sys
import time

import cv2
import numpy as np
import torch

from instseg_ros.ops.nms import Suppression, mask_ious, suppress

COUNT, SIZE = 500, (200, 272)


def scene(objects, classes, random):
    """Noisy copies of some ellipses, as a grid's neighbouring cells give."""
    shapes = random.uniform((20, 20, 6, 6), (250, 180, 45, 45), (objects, 4))
    owners, masks = random.integers(objects, size=COUNT), np.zeros((COUNT, *SIZE), np.uint8)
    for mask, shape in zip(masks, shapes[owners] + random.normal(0, 1.5, (COUNT, 4)), strict=True):
        x, y, *axes = np.abs(shape).astype(int).tolist()
        cv2.ellipse(mask, (x, y), axes, 0, 0, 360, 1, cv2.FILLED)
    return torch.from_numpy(masks).bool(), torch.from_numpy(owners % classes), torch.linspace(1, 0.1, COUNT)


def sequential(masks, labels, scores):
    """Each survivor in turn is compared with every later one of its class that is still there."""
    kept, areas, labels = [True] * COUNT, masks.sum((1, 2)).tolist(), labels.tolist()
    for row in range(COUNT):
        for other in range(row + 1, COUNT) if kept[row] else ():
            if kept[other] and labels[other] == labels[row]:
                shared = int((masks[row] & masks[other]).sum())
                kept[other] = shared <= 0.5 * (areas[row] + areas[other] - shared)
    return scores[kept]


def matrix(masks, labels, scores):
    return suppress(mask_ious(masks, labels), scores, Suppression("matrix", 0.5, COUNT, 100, False))


if __name__ == "__main__":
    report = {}
    for objects, classes in ((20, 8), (100, 8), (100, 1)):
        inputs, times = scene(objects, classes, np.random.default_rng(0)), {matrix: [], sequential: []}
        for method in [matrix, sequential] * 5:
            started = time.perf_counter()
            method(*inputs)
            times[method].append(1000 * (time.perf_counter() - started))
        ours, theirs = map(np.median, times.values())
        report[f"{objects} objects of {classes} classes"] = {
            "matrix_ms": ours,
            "sequential_ms": theirs,
            "ratio": theirs / ours,
        }
    print(json.dumps(report, indent=1))
    sys.exit(any(each["ratio"] < 10 for each in report.values()))
