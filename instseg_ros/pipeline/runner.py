"""One frame through a compiled model."""

import threading
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from instseg_ros.backends.cuda_graph import CudaGraph
from instseg_ros.core.errors import BackendError, first_line
from instseg_ros.core.images import Image
from instseg_ros.core.instances import Instances
from instseg_ros.models.base import Memory, Prediction
from instseg_ros.ops.masks import upsample_masks
from instseg_ros.pipeline.compilation import Compiled
from instseg_ros.core.settings import Selection


class Outcome(NamedTuple):
    instances: Instances
    warp_error: float
    memory: Memory


class Runner:
    def __init__(self, compiled: Compiled) -> None:
        self._compiled = compiled
        self._lock = threading.Lock()  # engines and graphs reuse their buffers
        self._program = lru_cache(maxsize=4)(self._make_program)
        self._min_scores = lru_cache(maxsize=1)(self._make_min_scores)

    def run(self, bgr: Image, selection: Selection, memory: Memory = (), remember: bool = False) -> Outcome:
        """Propagate from `memory` if there is any; otherwise run in full."""
        backend = self._compiled.backend
        with self._lock, torch.no_grad():
            try:
                image = backend.upload(bgr, self._compiled.size)
                program = self._program(bool(memory), selection.max_detections)
                prediction = program(image, self._min_scores(selection), *memory)
                if not prediction.checksum.isfinite():
                    raise BackendError(f"{backend.name} {backend.precision} gave values that are not finite")
                instances = self._to_instances(prediction, bgr.shape[:2], keyframe=not memory)
            except RuntimeError as error:
                raise BackendError(f"{backend.name} {backend.precision} failed: {first_line(error)}") from error
            kept = tuple(tensor.clone() for tensor in prediction.memory) if remember else ()
            return Outcome(instances, float(prediction.warp_error), kept)

    def _make_program(self, _propagating: bool, limit: int) -> Callable[..., Prediction]:
        """A CUDA graph has fixed shapes, so each frame kind and limit has its own."""
        step = partial(self._step, limit)
        return CudaGraph(step) if self._compiled.backend.device.type == "cuda" else step

    def _step(self, limit: int, image: Tensor, min_scores: Tensor, *memory: Tensor) -> Prediction:
        return self._compiled.model.step(self._compiled.stages, image, memory, min_scores, limit)

    def _make_min_scores(self, selection: Selection) -> Tensor:
        min_scores = selection.min_scores(self._compiled.model.config.class_names)
        return torch.tensor(min_scores, device=self._compiled.backend.device)

    def _to_instances(self, prediction: Prediction, size: tuple[int, int], keyframe: bool) -> Instances:
        scores = prediction.scores.cpu().numpy()
        count = np.count_nonzero(scores)
        labels, boxes, masks = (x[:count].cpu().numpy() for x in (prediction.labels, prediction.boxes, prediction.masks))
        class_names = self._compiled.model.config.class_names
        return Instances(
            boxes=boxes.clip(0, 1) * np.array(size[::-1] * 2, np.float32),
            scores=scores[:count],
            labels=labels,
            names=[class_names[label] for label in labels],
            crops=upsample_masks(masks, size),
            image_size=size,
            keyframe=keyframe,
        )
