"""Frames through a compiled model."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from instseg_ros.core.errors import BackendError, first_line
from instseg_ros.core.images import Image
from instseg_ros.core.instances import Instances, Segment
from instseg_ros.core.settings import Selection
from instseg_ros.models.base import Tensors
from instseg_ros.pipeline.compilation import Compiled
from instseg_ros.pipeline.programs import Found, GraphProgram, HostProgram, Stopwatch


class Outcome(NamedTuple):
    results: list[Instances]
    scene_error: float  # the worst of the batch; see `Prediction.warp_errors`
    instance_error: float
    memory: Tensors
    seconds: dict[str, float]  # by part of the work


class Runner:
    def __init__(self, compiled: Compiled, program: type[HostProgram | GraphProgram] | None = None) -> None:
        self._backend, self._class_names = compiled.backend, compiled.model.config.class_names
        self._stuff_names, self._framing = compiled.model.config.stuff_names, compiled.framing
        self._program = (program or (GraphProgram if self._backend.device.type == "cuda" else HostProgram))(compiled)
        self._min_scores = lru_cache(maxsize=1)(self._make_min_scores)

    def run(
        self, frames: Sequence[Image], selection: Selection, memory: Tensors = (), remember: bool = False
    ) -> Outcome:
        """Propagate from `memory` if there is any; otherwise run in full."""
        backend, watch, keyframe = self._backend, Stopwatch(), not memory
        try:
            with torch.no_grad(), backend.running():
                tensors, min_scores = tuple(map(torch.from_numpy, frames)), self._min_scores(selection)
                found, memory = self._program(tensors, min_scores, selection.max_detections, memory, watch)
                memory = tuple(tensor.clone() for tensor in memory) if remember else ()
        except RuntimeError as error:
            raise BackendError(f"{backend.name} {backend.precision} failed: {first_line(error)}") from error
        if not all(math.isfinite(each.checksum) for each in found):
            raise BackendError(f"{backend.name} {backend.precision} gave values that are constant or not finite")
        results = [self._to_instances(each, frame, keyframe) for each, frame in zip(found, frames, strict=True)]
        scene_error, instance_error = np.max([each.warp_errors for each in found], 0).tolist()
        return Outcome(results, scene_error, instance_error, memory, watch.seconds)

    def _make_min_scores(self, selection: Selection) -> Tensor:
        return torch.tensor(selection.min_scores(self._class_names), device=self._backend.device)

    def _to_instances(self, found: Found, frame: Image, keyframe: bool) -> Instances:
        height, width = frame.shape[:2]
        (top, bottom), (left, right) = self._framing((height, width)).extent
        is_instance = found.labels < len(self._class_names)
        scores = found.scores * is_instance
        order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
        shares = (found.boxes[order] - (left, top) * 2) / ((right - left, bottom - top) * 2)
        segments = np.flatnonzero(found.scores * ~is_instance)
        return Instances(
            boxes=(shares.clip(0, 1) * ((width, height) * 2)).astype(np.float32),
            scores=found.scores[order],
            labels=found.labels[order],
            names=[self._class_names[label] for label in found.labels[order]],
            crops=[found.crops[row] for row in order],
            image_size=(height, width),
            keyframe=keyframe,
            segments=self._to_segments(found, segments) if self._stuff_names else None,
        )

    def _to_segments(self, found: Found, rows: NDArray[np.int64]) -> list[Segment]:
        names, segments = (*self._class_names, *self._stuff_names), []
        for row in rows.tolist():
            instance = int(found.labels[row]) - len(names)
            label = int(found.labels[instance if instance >= 0 else row])
            if (crop := found.crops[row]).bits.any():
                segments.append(Segment(label, names[label], crop, instance if instance >= 0 else None))
        return segments
