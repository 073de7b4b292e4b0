"""The Python API."""

import logging
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from instseg_ros.core.errors import ModelError
from instseg_ros.core.framing import Size
from instseg_ros.core.images import Image, check_image
from instseg_ros.core.instances import Instances
from instseg_ros.core.settings import DEFAULT_KEYFRAME_INTERVAL, Selection, validate
from instseg_ros.models.base import Model, Tensors
from instseg_ros.models.finishing import FinishingModel
from instseg_ros.models.loading import LoadedModel, load_model
from instseg_ros.models.tracking import USUAL_FRAME
from instseg_ros.pipeline.compilation import Compiler
from instseg_ros.pipeline.runner import Outcome, Runner
from instseg_ros.pipeline.stream import BatchStream, Stream

_log = logging.getLogger(__name__)
_MAX_SHAPES = 8  # whose engines stay in memory


class Segmenter:
    """A loaded model on a checked backend. Threads may share one; their calls take turns."""

    def __init__(
        self,
        model: str | Path | LoadedModel = "yolactedge",
        weights: str | Path | None = None,
        backend: str = "auto",
        precision: str = "auto",
        score_threshold: float = Selection().score_threshold,
        max_detections: int = Selection().max_detections,
        classes: str | Sequence[str] = (),
    ) -> None:
        loaded = model if isinstance(model, LoadedModel) else load_model(model, weights)
        if not isinstance(loaded.model, Model):
            raise ModelError(f"a {loaded.model.config.family} model tracks; use it with `instseg track` or Tracker")
        self.config = loaded.model.config
        self.class_names = list(self.config.class_names)
        self.selection = Selection()
        self.select(score_threshold=score_threshold, max_detections=max_detections, classes=classes)
        self._compiler = Compiler(loaded)
        compiled, self.backend_reason = self._compiler.choose(backend.lower(), precision.lower())
        self.backend, self.precision = compiled.backend.name, compiled.backend.precision
        self.is_on_gpu = compiled.backend.device.type == "cuda"
        self._warp_limit = loaded.model.warp_limit
        self._finish = loaded.model.finish if isinstance(loaded.model, FinishingModel) else None
        self._backend = compiled.backend
        self._runners = {compiled.shape: Runner(compiled)}
        self._lock = threading.Lock()  # engines and graphs reuse their buffers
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
        return self.run([check_image(bgr)]).results[0]

    def stream(self, keyframe_interval: int = DEFAULT_KEYFRAME_INTERVAL) -> Stream:
        """Start one camera's stream of frames."""
        return Stream(self.run, self._warp_limit, keyframe_interval)

    def batch_stream(self, keyframe_interval: int = DEFAULT_KEYFRAME_INTERVAL) -> BatchStream:
        """Start a stream that takes one frame from each of several cameras at once, which suits a GPU."""
        return BatchStream(self.run, self._warp_limit, keyframe_interval)

    def prepare(self, portrait: bool = False, batch: int = 1) -> Runner:
        """Compile the engines for an orientation and a batch size now, rather than at their first use."""
        return self._runner(USUAL_FRAME[::-1] if portrait else USUAL_FRAME, batch)

    def run(self, frames: Sequence[Image], memory: Tensors = (), remember: bool = False) -> Outcome:
        """The step that streams are built on."""
        runner = self._runner((frames[0].shape[0], frames[0].shape[1]), len(frames))
        with self._lock:
            outcome = runner.run(frames, self.selection, memory, remember)
        return outcome._replace(results=list(map(self._finish, outcome.results))) if self._finish else outcome

    def _runner(self, frame: Size, batch: int) -> Runner:
        shape = self._compiler.shape(self.precision, frame, batch)
        with self._lock:
            runner = self._runners.pop(shape, None) or Runner(self._compiler.compile(self._backend, shape))
            self._runners[shape] = runner  # now the last to be dropped
            if len(self._runners) > _MAX_SHAPES:
                del self._runners[next(iter(self._runners))]
            return runner
