"""Keyframe state, and the rules for when to renew it."""

import logging
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from instseg_ros.core.errors import InputError
from instseg_ros.core.images import Image, check_image
from instseg_ros.core.instances import Instances
from instseg_ros.core.settings import Streaming, validate
from instseg_ros.models.base import Tensors
from instseg_ros.pipeline.runner import Outcome

_log = logging.getLogger(__name__)

MAX_CAMERAS = 32
_MAX_KEYFRAME_AGE = 1.0  # seconds
_KEPT_SCORE = 0.5  # of the keyframe's total
_SCENE_CUT_LEVELS = 30  # mean change of an 8x8 thumbnail, out of 255
_SCENE_CUT_ERROR = 0.7  # fast footage stays below 0.65, and unrelated frames are above 0.8


class _Keyframes:
    def __init__(
        self, run: Callable[[Sequence[Image], Tensors, bool], Outcome], warp_limit: float | None, interval: int
    ) -> None:
        self._run = run
        self._warp_limit = warp_limit
        self._interval = 1
        self.keyframe_interval = interval
        self.keyframe_reason: str | None = None  # why the last frame ran in full
        self.seconds: dict[str, float] = {}  # the last run's time, by part of the work
        self.reset()

    @property
    def keyframe_interval(self) -> int:
        """At least every this many frames is a keyframe."""
        return self._interval

    @keyframe_interval.setter
    def keyframe_interval(self, interval: int) -> None:
        interval = validate(Streaming, {"keyframe_interval": interval}).keyframe_interval
        if self._warp_limit is None and interval not in (1, self._interval):
            _log.warning(
                "the checkpoint has no flow weights, so every frame runs in full; `instseg fit-flow` adds them"
            )
        self._interval = interval

    def reset(self) -> None:
        """Forget the keyframe."""
        self._memory: Tensors = ()
        self._shapes: list[tuple[int, ...]] = []
        self._key_scores: list[float] = []
        self._last_thumbnails: Image = np.zeros(0)
        self._age = 0
        self._frames_to_run_in_full = 0
        self._key_stamp: float | None = None
        self._last_stamp: float | None = None

    def _step(self, frames: Sequence[Image], stamp: float | None) -> list[Instances]:
        frames = [check_image(frame) for frame in frames]
        shapes = [frame.shape for frame in frames]
        thumbnails = np.stack([_thumbnail(frame) for frame in frames])
        self.keyframe_reason = self._keyframe_due(shapes, thumbnails, stamp)
        self._last_stamp, self._last_thumbnails = stamp, thumbnails
        if self.keyframe_reason is None:
            outcome = self._run(frames, self._memory, False)
            if outcome.scene_error <= _SCENE_CUT_ERROR:
                self._age, self.seconds = self._age + 1, outcome.seconds
                # The error grows with the keyframe's age. Renewing it next frame wastes no work on this one.
                self._frames_to_run_in_full = int(self._is_poor(outcome))
                return outcome.results
            self.keyframe_reason = "scene cut"
            if self._age == 1:  # even neighbours differ, so stop paying for both paths for a while
                self._frames_to_run_in_full = self._interval
        self._memory = ()  # a failure below must not leave the old keyframe in use
        outcome = self._run(frames, (), self._interval > 1)
        self._memory, self.seconds = outcome.memory, outcome.seconds
        self._shapes, self._key_stamp, self._age = shapes, stamp, 1
        self._key_scores = _total_scores(outcome)
        self._frames_to_run_in_full = max(self._frames_to_run_in_full - 1, 0)
        return outcome.results

    def _is_poor(self, outcome: Outcome) -> bool:
        # An object that the warp has lost leaves no mask to measure the error under, but it takes its score along.
        faded = any(
            now < _KEPT_SCORE * then for now, then in zip(_total_scores(outcome), self._key_scores, strict=True)
        )
        return faded or outcome.instance_error > (self._warp_limit or 0)

    def _keyframe_due(self, shapes: list[tuple[int, ...]], thumbnails: Image, stamp: float | None) -> str | None:
        if self._warp_limit is None:
            return "no flow weights"
        if self._age >= self._interval:
            return "interval"
        if not self._memory:
            return "first frame"
        if shapes != self._shapes:
            return "size change"
        if stamp is not None and self._last_stamp is not None and stamp < self._last_stamp:
            return "time jump"
        if stamp is not None and self._key_stamp is not None and stamp - self._key_stamp > _MAX_KEYFRAME_AGE:
            return "time gap"
        # Most cuts are plain to see, and catching them here saves running both paths.
        if np.abs(thumbnails - self._last_thumbnails).mean((1, 2, 3)).max() > _SCENE_CUT_LEVELS:
            return "scene cut"
        return "poor warp" if self._frames_to_run_in_full else None


def _thumbnail(frame: Image) -> Image:
    """Sampled first, so that its cost does not grow with the frame."""
    return cv2.resize(cv2.resize(frame, (48, 48)), (8, 8), interpolation=cv2.INTER_AREA).astype(np.int16)


def _total_scores(outcome: Outcome) -> list[float]:
    return [float(result.scores.sum()) for result in outcome.results]


class Stream(_Keyframes):
    """One camera's frames, in order."""

    def __call__(self, bgr: Image, stamp: float | None = None) -> Instances:
        """`stamp` is the capture time in seconds. With it, a gap or a jump back forces a keyframe."""
        return self._step([bgr], stamp)[0]


class BatchStream(_Keyframes):
    """Several cameras in step. When one needs a keyframe, all get one."""

    def __call__(self, frames: Sequence[Image], stamp: float | None = None) -> list[Instances]:
        if not 1 <= len(frames) <= MAX_CAMERAS:
            raise InputError(f"a batch holds 1 to {MAX_CAMERAS} frames, not {len(frames)}")
        return self._step(frames, stamp)
