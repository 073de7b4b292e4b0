"""The Python API."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from instseg_ros.core.images import Image, check_image
from instseg_ros.core.instances import Instances
from instseg_ros.models.base import Memory
from instseg_ros.models.loading import LoadedModel, load_model
from instseg_ros.pipeline.compilation import Compiler
from instseg_ros.pipeline.runner import Outcome, Runner
from instseg_ros.core.settings import DEFAULT_KEYFRAME_INTERVAL, Selection, validate
from instseg_ros.pipeline.stream import Stream

_log = logging.getLogger(__name__)


class Segmenter:
    """A loaded model on a checked backend. Threads may share one; their calls take turns."""

    def __init__(
        self,
        model: str | Path | LoadedModel = "yolactedge",
        weights: str | Path | None = None,
        backend: str = "auto",
        precision: str = "auto",
        score_threshold: float = 0.3,
        max_detections: int = 100,
        classes: str | Sequence[str] = (),
    ) -> None:
        loaded = model if isinstance(model, LoadedModel) else load_model(model, weights)
        self.config = loaded.model.config
        self.class_names = list(self.config.class_names)
        self.selection = Selection()
        self.select(score_threshold=score_threshold, max_detections=max_detections, classes=classes)
        compiled, self.backend_reason = Compiler(loaded).choose(backend.lower(), precision.lower())
        self.backend, self.precision = compiled.backend.name, compiled.backend.precision
        self._warp_limit = loaded.model.warp_limit
        self._runner = Runner(compiled)
        _log.info("%s", self.backend_reason)

    @property
    def propagates(self) -> bool:
        """Whether the checkpoint has flow weights."""
        return self._warp_limit is not None

    def select(self, **changes: Any) -> None:
        """Change `score_threshold`, `max_detections` or `classes`, for streams too. A refusal changes nothing."""
        selection = validate(Selection, self.selection.model_dump() | changes)
        selection.min_scores(self.class_names)
        self.selection = selection

    def __call__(self, bgr: Image) -> Instances:
        """Segment one image in full. No state is read or kept."""
        return self._run(check_image(bgr), (), False).instances

    def stream(self, keyframe_interval: int = DEFAULT_KEYFRAME_INTERVAL) -> Stream:
        """Start one camera's stream of frames."""
        stream = Stream(self._run, self._warp_limit, keyframe_interval)
        if keyframe_interval > 1 and not self.propagates:
            _log.warning("the checkpoint has no flow weights, so every frame runs in full; `instseg fit-flow` adds them")
        return stream

    def _run(self, bgr: Image, memory: Memory, remember: bool) -> Outcome:
        return self._runner.run(bgr, self.selection, memory, remember)
