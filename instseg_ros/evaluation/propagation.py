"""What keyframe propagation costs in accuracy, on video with true masks in DAVIS's layout."""

import copy
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn
from tqdm import tqdm

from instseg_ros.core.errors import InputError
from instseg_ros.core.instances import Instances
from instseg_ros.core.settings import MAX_KEYFRAME_INTERVAL
from instseg_ros.io.sequences import Sequence
from instseg_ros.models.loading import LoadedModel
from instseg_ros.nn.flow import Features
from instseg_ros.nn.fpn import merge
from instseg_ros.pipeline.segmenter import Segmenter


class _Reuse(nn.Module):
    """The baseline that warping must beat: the keyframe's deep features as they were."""

    described = ()

    def describe(self, lateral3: Tensor) -> tuple[()]:
        return ()

    def forward(self, lateral3: Tensor, key4: Tensor, key5: Tensor) -> tuple[Features, Tensor, Tensor]:
        return Features(merge(lateral3, key4), key4, key5), key4[:, :1] * 0, key4[:, :2] * 0


def without_warping(loaded: LoadedModel) -> LoadedModel:
    model = copy.deepcopy(loaded.model)
    model.propagator = _Reuse()
    return replace(loaded, model=model)


def best_ious(instances: Instances, truth: NDArray[np.uint8]) -> list[float]:
    """For each true object, its IoU with the mask that fits it best, whatever that mask's class."""
    areas = np.bincount(truth.ravel(), minlength=256)
    best = np.zeros(256)
    for crop in instances.crops:
        shared = np.bincount(truth[crop.window][crop.pixels()], minlength=256)
        best = np.maximum(best, shared / np.maximum(areas + shared.sum() - shared, 1))
    return best[1:][areas[1:] > 0].tolist()


def evaluate_propagation(
    segmenter: Segmenter, unwarped: Segmenter, sequences: list[Sequence], interval: int
) -> dict[str, float]:
    """Mean best-mask IoU over sequences: in full, propagated, and reusing the same keyframes unwarped."""
    means, keyframes = [], []
    for sequence in tqdm(sequences, "evaluating", unit="sequence", disable=None):
        stream, reuse = segmenter.stream(interval), unwarped.stream(MAX_KEYFRAME_INTERVAL)
        ious: list[tuple[float, ...]] = []
        for _, frame, truth in sequence.frames():
            result = stream(frame)
            keyframes.append(result.keyframe)
            if result.keyframe:
                reuse.reset()
            results = result if result.keyframe else segmenter(frame), result, reuse(frame)
            if truth is not None:
                ious += zip(*(best_ious(each, truth) for each in results), strict=True)
        if ious:
            means.append(np.mean(ious, 0))
    if not means:
        raise InputError("no PNG mask with an object in it is named like a frame")
    full, propagated, reused = (100 * np.mean(means, 0)).tolist()
    return {
        "frames": len(keyframes),
        "propagated_percent": 100 * (1 - float(np.mean(keyframes))),
        "iou_full": full,
        "iou_propagated": propagated,
        "iou_unwarped": reused,
    }
