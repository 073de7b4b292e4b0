"""Keyframe state, and the rules for when to renew it."""

import logging
from collections.abc import Callable, Sequence

import cv2
import numpy as np
import torch

from instseg_ros.core.errors import InputError
from instseg_ros.core.images import Image, check_image
from instseg_ros.core.instances import Instances
from instseg_ros.core.settings import MAX_CAMERAS, MAX_STEP_BACK, Streaming, validate
from instseg_ros.models.base import Tensors
from instseg_ros.pipeline.identities import Identities
from instseg_ros.pipeline.runner import Outcome

_log = logging.getLogger(__name__)

Run = Callable[[Sequence[Image], Tensors, bool], Outcome]
_USUAL_PERIOD = 1 / 30  # seconds, where frames have no stamps
_MAX_KEYFRAME_AGE = 1.0  # seconds
_KEPT_SCORE = 0.5  # of the keyframe's total
_SCENE_CUT_LEVELS = 30  # mean change of an 8x8 thumbnail, out of 255
_SCENE_CUT_ERROR = 0.7  # fast footage stays below 0.65, and unrelated frames are above 0.8


class _Interval:
    def __init__(self, run: Run, warp_limit: float | None, interval: int) -> None:
        self._run, self._warp_limit, self._interval = run, warp_limit, 1
        self.keyframe_interval = interval
        self.keyframe_reason: str | None = None  # why the last frame ran in full
        self.seconds: dict[str, float] = {}  # the last run's time, by part of the work

    @property
    def keyframe_interval(self) -> int:
        """At least every this many frames is a keyframe."""
        return self._interval

    @keyframe_interval.setter
    def keyframe_interval(self, interval: int) -> None:
        interval = validate(Streaming, {"keyframe_interval": interval}).keyframe_interval
        if self._warp_limit is None and interval not in (1, self._interval):
            _log.warning(
                "the model has no flow weights, so every frame runs in full; `instseg fit-flow` adds them to a YOLACT"
            )
        self._interval = interval


class Stream(_Interval):
    """One camera's frames, in order."""

    def __init__(self, run: Run, warp_limit: float | None, interval: int) -> None:
        super().__init__(run, warp_limit, interval)
        self.identities = Identities()
        self.reset()

    def __call__(self, bgr: Image, stamp: float | None = None) -> Instances:
        """`stamp` is the capture time in seconds. With it, a gap or a jump back forces a keyframe."""
        return Stream.advance([self], [bgr], [stamp])[0]

    def reset(self) -> None:
        """Forget the keyframe and the objects."""
        self._memory: Tensors = ()
        self._shape: tuple[int, ...] = ()
        self._thumbnail: Image = np.zeros(0)
        self._age, self._frames_to_run_in_full = 0, 0
        self._key_score, self._key_time, self._time = 0.0, 0.0, 0.0
        self.identities.forget()

    @staticmethod
    def advance(
        streams: Sequence["Stream"],
        frames: Sequence[Image],
        stamps: Sequence[float | None],
        batch: int = 0,
        are_outdated: Callable[[], bool] = lambda: False,
    ) -> list[Instances]:
        """Give each of one segmenter's streams a frame, in one run. When one needs a keyframe, all get one.

        The run is filled to `batch` with repeats, since each size needs engines of its own. Frames that the warp
        fails on and that `are_outdated` by then get no results, so that the second run goes to newer ones.
        """
        frames = [check_image(frame) for frame in frames]
        reasons = [stream._look_at(frame, stamp) for stream, frame, stamp in zip(streams, frames, stamps, strict=True)]
        reason, run = next(filter(None, reasons), None), streams[0]._run
        rows = [min(row, len(streams) - 1) for row in range(max(batch, len(streams)))]
        frames = [frames[row] for row in rows]
        if reason is None:
            memories = zip(*(streams[row]._memory for row in rows), strict=True)
            outcome = run(frames, tuple(torch.cat(each) if len(each) > 1 else each[0] for each in memories), False)
            if outcome.scene_error <= _SCENE_CUT_ERROR:
                return [stream._after_warp(outcome, row) for row, stream in enumerate(streams)]
            reason = "scene cut"
            for stream in streams:
                if stream._age == 1:  # even neighbours differ, so stop paying for both paths for a while
                    stream._frames_to_run_in_full = stream._interval
        for stream, own_reason in zip(streams, reasons, strict=True):
            # A failure below must not leave the old keyframe in use.
            stream._memory, stream.keyframe_reason = (), own_reason or reason
        if not any(reasons) and are_outdated():
            return []
        outcome = run(frames, (), any(stream._interval > 1 for stream in streams))
        return [stream._after_keyframe(outcome, row) for row, stream in enumerate(streams)]

    def _look_at(self, frame: Image, stamp: float | None) -> str | None:
        """Why this frame must be a keyframe, if it must."""
        time, thumbnail = self._time + _USUAL_PERIOD if stamp is None else stamp, _thumbnail(frame)
        change = None
        if frame.shape != self._shape:
            change = "size change"
        elif time < self._time:
            change = "time jump"
        elif stamp is not None and stamp - self._key_time > _MAX_KEYFRAME_AGE:
            change = "time gap"
        # Most cuts are plain to see, and catching them here saves running both paths.
        is_cut = frame.shape != self._shape or np.abs(thumbnail - self._thumbnail).mean() > _SCENE_CUT_LEVELS
        if is_cut or time < self._time - MAX_STEP_BACK:
            self.identities.forget()
        self._shape, self._time, self._thumbnail = frame.shape, time, thumbnail
        if self._warp_limit is None:
            return "no flow weights"
        if self._age >= self._interval:
            return "interval"
        if not self._memory:
            return "first frame"
        return change or ("scene cut" if is_cut else "poor warp" if self._frames_to_run_in_full else None)

    def _after_warp(self, outcome: Outcome, row: int) -> Instances:
        result = outcome.results[row]
        self._age, self.seconds, self.keyframe_reason = self._age + 1, outcome.seconds, None
        # An object that the warp has lost leaves no mask to measure the error under, but it takes its score along.
        has_faded = result.scores.sum() < _KEPT_SCORE * self._key_score
        # The error grows with the keyframe's age. Renewing it next frame wastes no work on this one.
        self._frames_to_run_in_full = int(has_faded or outcome.instance_error > (self._warp_limit or 0))
        return self.identities.assign(result, self._time)

    def _after_keyframe(self, outcome: Outcome, row: int) -> Instances:
        result = outcome.results[row]
        self._memory, self.seconds = tuple(each[row : row + 1] for each in outcome.memory), outcome.seconds
        self._key_score, self._key_time, self._age = float(result.scores.sum()), self._time, 1
        self._frames_to_run_in_full = max(self._frames_to_run_in_full - 1, 0)
        return self.identities.assign(result, self._time)


def _thumbnail(frame: Image) -> Image:
    """Sampled first, so that its cost does not grow with the frame."""
    return cv2.resize(cv2.resize(frame, (48, 48)), (8, 8), interpolation=cv2.INTER_AREA).astype(np.int16)


class BatchStream(_Interval):
    """Several cameras in step. When one needs a keyframe, all get one."""

    _streams: Sequence[Stream] = ()

    def __call__(self, frames: Sequence[Image], stamp: float | None = None) -> list[Instances]:
        if not 1 <= len(frames) <= MAX_CAMERAS:
            raise InputError(f"a batch holds 1 to {MAX_CAMERAS} frames, not {len(frames)}")
        if len(frames) != len(self._streams):
            self._streams = [Stream(self._run, self._warp_limit, 1) for _ in frames]
        for stream in self._streams:
            stream._interval = self._interval
        results = Stream.advance(self._streams, frames, [stamp] * len(frames))
        self.keyframe_reason, self.seconds = self._streams[0].keyframe_reason, self._streams[0].seconds
        return results

    def reset(self) -> None:
        for stream in self._streams:
            stream.reset()
