"""What keyframe propagation costs in accuracy, on video with true masks in DAVIS's layout."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image
from numpy.typing import NDArray
from torch import Tensor, nn
from tqdm import tqdm

from instseg_ros.core.errors import InputError
from instseg_ros.core.instances import Instances
from instseg_ros.core.settings import MAX_KEYFRAME_INTERVAL
from instseg_ros.io.frames import IMAGE_SUFFIXES, find_files, read_image
from instseg_ros.models.loading import LoadedModel
from instseg_ros.nn.flow import Features
from instseg_ros.nn.fpn import merge
from instseg_ros.pipeline.segmenter import Segmenter

_VOID = 255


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
    # 255 is the object in DAVIS 2016's two-level masks, and "void" beside numbered objects.
    objects = np.flatnonzero(areas[1:_VOID]) + 1 if areas[1:_VOID].any() else np.flatnonzero(areas[1:]) + 1
    return best[objects].tolist()


def evaluate_propagation(
    segmenter: Segmenter, unwarped: Segmenter, annotations: Path, images: Path, interval: int
) -> dict[str, float]:
    """Mean best-mask IoU over sequences: in full, propagated, and reusing the same keyframes unwarped."""
    sequences = sorted(folder.name for folder in annotations.iterdir() if folder.is_dir())
    means, keyframes = [], []
    for name in tqdm(sequences, "evaluating", unit="sequence", disable=None):
        stream, reuse = segmenter.stream(interval), unwarped.stream(MAX_KEYFRAME_INTERVAL)
        ious: list[tuple[float, ...]] = []
        for frame, truth in _frames(annotations / name, images / name):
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
        raise InputError(f"{annotations} has no folders of PNG masks named like the frames in {images}")
    full, propagated, reused = (100 * np.mean(means, 0)).tolist()
    return {
        "frames": len(keyframes),
        "propagated_percent": 100 * (1 - float(np.mean(keyframes))),
        "iou_full": full,
        "iou_propagated": propagated,
        "iou_unwarped": reused,
    }


def _frames(masks: Path, images: Path) -> Iterator[tuple[NDArray[np.uint8], NDArray[np.uint8] | None]]:
    mask_paths = {path.stem: path for path in find_files([masks], frozenset({".png"}))}
    for path in find_files([images], IMAGE_SUFFIXES):
        frame, truth = read_image(path), None
        if path.stem in mask_paths:
            with PIL.Image.open(mask_paths[path.stem]) as mask:  # OpenCV would turn palette indices into colours
                truth = np.array(mask if mask.mode == "P" else mask.convert("L"))
            if truth.shape != frame.shape[:2]:
                raise InputError(f"{mask_paths[path.stem]} and {path} differ in size")
        yield frame, truth
