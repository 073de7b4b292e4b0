"""One camera's keyframe state."""

from collections.abc import Callable

from instseg_ros.core.settings import Streaming, validate
from instseg_ros.core.images import Image, check_image
from instseg_ros.core.instances import Instances
from instseg_ros.models.base import Memory
from instseg_ros.pipeline.runner import Outcome

_MAX_KEYFRAME_AGE = 1.0  # seconds
_SCENE_CUT_ERROR = 0.75


class Stream:
    """Segments one camera's frames in order. Made by `Segmenter.stream`."""

    def __init__(self, run: Callable[[Image, Memory, bool], Outcome], warp_limit: float | None, interval: int) -> None:
        self._run = run
        self._warp_limit = warp_limit
        self.keyframe_interval = interval
        self.keyframe_reason: str | None = None  # why the last frame ran in full
        self.reset()

    @property
    def keyframe_interval(self) -> int:
        """At least every this many frames is a keyframe."""
        return self._interval

    @keyframe_interval.setter
    def keyframe_interval(self, interval: int) -> None:
        self._interval = validate(Streaming, {"keyframe_interval": interval}).keyframe_interval

    def reset(self) -> None:
        """Forget the keyframe."""
        self._memory: Memory = ()
        self._shape: tuple[int, ...] = ()
        self._age = 0
        self._frames_to_run_in_full = 0
        self._key_stamp: float | None = None
        self._last_stamp: float | None = None

    def __call__(self, bgr: Image, stamp: float | None = None) -> Instances:
        """`stamp` is the capture time in seconds. With it, a gap or a jump back forces a keyframe."""
        bgr = check_image(bgr)
        self.keyframe_reason = self._keyframe_due(bgr, stamp)
        self._last_stamp = stamp
        if self.keyframe_reason is None:
            instances, error, _ = self._run(bgr, self._memory, False)
            if error <= _SCENE_CUT_ERROR:
                self._age += 1
                # The error grows with the keyframe's age. Renewing it next frame wastes no work on this one.
                self._frames_to_run_in_full = int(error > (self._warp_limit or 0))
                return instances
            self.keyframe_reason = "scene cut"
            if self._age == 1:  # even neighbours differ, so stop paying for both paths for a while
                self._frames_to_run_in_full = self._interval
        self._memory = ()  # a failure below must not leave the old keyframe in use
        instances, _, self._memory = self._run(bgr, (), self._interval > 1)
        self._shape, self._key_stamp, self._age = bgr.shape, stamp, 1
        self._frames_to_run_in_full = max(self._frames_to_run_in_full - 1, 0)
        return instances

    def _keyframe_due(self, bgr: Image, stamp: float | None) -> str | None:
        if self._warp_limit is None:
            return "no flow weights"
        if self._age >= self._interval:
            return "interval"
        if not self._memory:
            return "first frame"
        if bgr.shape != self._shape:
            return "size change"
        if stamp is not None and self._last_stamp is not None and stamp < self._last_stamp:
            return "time jump"
        if stamp is not None and self._key_stamp is not None and stamp - self._key_stamp > _MAX_KEYFRAME_AGE:
            return "time gap"
        return "poor warp" if self._frames_to_run_in_full else None
