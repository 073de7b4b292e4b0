"""The inputs that are timed."""

from itertools import islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from instseg_ros.core.images import Image
from instseg_ros.io.frames import Video
from instseg_ros.pipeline.segmenter import Segmenter

SIZES = {"320x240": (320, 240), "640x480": (640, 480), "1080p": (1920, 1080), "4K": (3840, 2160)}
_TRACKING_SIZE = {"480p": (854, 480)}
_KEPT_FRAMES = 250
_KEPT_SIZE = 960, 540


class Case(NamedTuple):
    size: str = "640x480"
    scene: str = "video"  # or "empty", or "crowd"
    instances: int = 0  # for a crowd, how many to publish
    cameras: int = 1

    def __str__(self) -> str:
        scene = f"{self.instances} instances" if self.instances else self.scene
        return f"{self.size} {scene}" + (f", {self.cameras} cameras" if self.cameras > 1 else "")


class Footage:
    """A clip that plays forwards and backwards without end, so that looping adds no cut."""

    def __init__(self, path: Path) -> None:
        self._frames = [
            cv2.resize(frame, _KEPT_SIZE, interpolation=cv2.INTER_AREA) if frame.shape[1] > _KEPT_SIZE[0] else frame
            for frame in islice(Video.open(path).frames(), _KEPT_FRAMES)
        ]
        self._frames += self._frames[::-1]

    def frame(self, case: Case, index: int, camera: int = 0) -> Image:
        if case.scene == "empty":  # a plain wall, with sensor noise
            source = np.random.default_rng(abs(index)).integers(126, 130, (120, 160, 3), np.uint8)
        elif case.scene == "crowd":
            parts = [self._at(index, part) for part in range(4)]
            source = np.vstack((np.hstack(parts[:2]), np.hstack(parts[2:])))
        else:
            source = self._at(index, camera)
        return cv2.resize(source, (SIZES | _TRACKING_SIZE)[case.size])

    def _at(self, index: int, quarter: int) -> Image:
        return self._frames[(index + quarter * len(self._frames) // 8) % len(self._frames)]


def select_for(segmenter: Segmenter, case: Case, frames: list[Image], threshold: float) -> None:
    """For a crowd, lower the threshold just far enough that these frames give the wanted count."""
    segmenter.select(score_threshold=0 if case.instances else threshold, max_detections=case.instances or 100)
    if case.instances:
        segmenter.select(score_threshold=0.8 * min(float(segmenter(frame).scores.min(initial=1)) for frame in frames))
