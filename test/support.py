"""Helpers that several test files share."""

import copy
import subprocess
import sys

import numpy as np
import torch

from instseg_ros.core.instances import Instances, MaskCrop
from instseg_ros.models.loading import LoadedModel
from instseg_ros.models.yolact import Yolact, YolactConfig


def iou(first, second):
    return (first & second).sum() / max((first | second).sum(), 1)


def random_instances(random, size, count):
    """Overlapping masks, some empty and some touching the image's edges."""
    crops = []
    for _ in range(count):
        (top, bottom), (left, right) = (
            np.sort(random.integers(-3, side + 4, 2).clip(0, side)).tolist() for side in size
        )
        crops.append(MaskCrop.pack(left, top, random.random((bottom - top, right - left)) < random.choice([0.5, 1])))
    labels = random.integers(0, 80, count)
    return Instances(
        boxes=np.array([(c.x, c.y, c.x + c.width, c.y + c.height) for c in crops], np.float32).reshape(-1, 4),
        scores=np.sort(random.random(count).astype(np.float32))[::-1],
        labels=labels,
        names=[f"class {label}" for label in labels],
        crops=crops,
        image_size=size,
        keyframe=bool(random.integers(2)),
    )


def tiny_model(**fields):
    """A quick YOLACT with seeded weights, whose outputs depend on its input."""
    torch.manual_seed(0)
    defaults = {"backbone": "mobilenetv2", "class_names": ("nut", "bolt", "gear"), "input_size": 128, "channels": 32}
    model = Yolact(YolactConfig(family="yolact", **defaults | fields))
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
    with torch.no_grad():
        model.train().full_trunk(255 * torch.rand(2, 128, 128, 3))
    return LoadedModel(model.eval().requires_grad_(False))


def person_only(loaded, size):
    """The trained starter as a one-class model at another input size."""
    model = copy.deepcopy(loaded.model)
    layer = model.prediction_layers[0].conf_layer
    for name, tensor in list(layer.named_parameters()):
        setattr(layer, name, torch.nn.Parameter(tensor.unflatten(0, (3, -1))[:, :2].flatten(0, 1), False))
    layer.out_channels = 6
    changes = {"class_names": ("person",), "category_ids": None, "input_size": size, "short_side": None}
    model.config = model.config.model_copy(update=changes)
    return LoadedModel(model, loaded.calibration)


def assert_same_objects(result, reference, min_iou, score_gap, confident=0.4):
    """Each confident reference instance has a twin. Return how many were compared."""
    masks, wanted = result.masks(), reference[reference.scores > confident]
    for mask, label, score in zip(wanted.masks(), wanted.labels, wanted.scores, strict=True):
        overlaps = [
            iou(mask, other) * (other_label == label) for other, other_label in zip(masks, result.labels, strict=True)
        ]
        assert max(overlaps, default=0) >= min_iou
        assert abs(result.scores[np.argmax(overlaps)] - score) <= score_gap
    return len(wanted)


def run_python(code, **options):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=300, check=False, **options
    )
