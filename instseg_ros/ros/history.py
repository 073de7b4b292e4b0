"""A camera's recent frames, for seeds that arrive late."""

import threading
import time
from collections import deque
from typing import NamedTuple

from sensor_msgs.msg import CompressedImage, Image

from instseg_ros.core.errors import InputError
from instseg_ros.core.settings import MAX_STEP_BACK
from instseg_ros.io.sensors import seconds

_MAX_BYTES, _MAX_FRAMES = 512 << 20, 2000
_MAX_GAP = 5.0  # seconds between stamps, past which a frame does not follow the last
_NEAR = 0.05  # seconds; a frame that transport lost is stood in for by a neighbour this close


class Frame(NamedTuple):
    number: int  # counts every frame received
    epoch: int  # counts jumps in time
    received: float
    message: Image | CompressedImage

    @property
    def stamp(self) -> float:
        return seconds(self.message.header.stamp)


class History:
    def __init__(self, length: float) -> None:
        self._length, self._bytes = length, 0
        self._frames: deque[Frame] = deque()
        self._lock = threading.Lock()

    def add(self, message: Image | CompressedImage) -> Frame:
        with self._lock:
            frames, frame = self._frames, Frame(1, 0, time.monotonic(), message)
            if frames:
                last = frames[-1]
                has_jumped = not -MAX_STEP_BACK <= frame.stamp - last.stamp <= _MAX_GAP
                frame = frame._replace(number=last.number + 1, epoch=last.epoch + has_jumped)
            frames.append(frame)
            self._bytes += len(message.data)
            while len(frames) > 1 and not self._keeps(frames[0], frame):
                self._bytes -= len(frames.popleft().message.data)
        return frame

    def find(self, stamp: float) -> Frame:
        """0 takes the newest."""
        with self._lock:
            frames = list(self._frames)
        if not frames:
            raise InputError("no image yet: the camera has sent nothing")
        nearest = min(frames[::-1], key=lambda frame: abs(frame.stamp - stamp)) if stamp else frames[-1]
        if not stamp or abs(nearest.stamp - stamp) <= _NEAR:
            return nearest
        cause = "frame too old" if stamp < frames[0].stamp else "no frame has that stamp"
        raise InputError(
            f"{cause}: {stamp:.3f}, where the history runs from {frames[0].stamp:.3f} to {frames[-1].stamp:.3f}"
        )

    def path(self, start: Frame, end: Frame, stride: float) -> list[Frame]:
        """The fewest frames between two others that leave no gap of over `stride` seconds, where there are such."""
        with self._lock:
            between = [frame for frame in self._frames if start.number < frame.number < end.number]
        path = [start]
        for frame, following in zip(between, [*between[1:], end], strict=False):
            if (following.stamp - path[-1].stamp or following.received - path[-1].received) > stride:
                path.append(frame)
        return path[1:]

    def _keeps(self, old: Frame, newest: Frame) -> bool:
        age = newest.stamp - old.stamp if newest.stamp else newest.received - old.received
        has_room = self._bytes <= _MAX_BYTES and len(self._frames) <= _MAX_FRAMES
        return has_room and old.epoch == newest.epoch and age <= self._length
