"""Finding each image's depth by stamp, whichever of the two comes first."""

import threading
from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

from instseg_ros.core.instances import Instances
from instseg_ros.io.sensors import seconds

MAX_WAIT = 1.0  # seconds between the arrivals of a pair. Past it, an equal stamp is from another lap of a bag.
_MAX_KEPT, _MAX_BYTES = 30, 256 << 20


class Arrival(NamedTuple):
    message: Any
    received: float  # on the steady clock

    @property
    def time(self) -> float:
        """Some cameras leave the stamp at zero."""
        return seconds(self.message.header.stamp) or self.received


@dataclass(eq=False)
class Pair:
    header: Any
    time: float
    received: float
    depth: Arrival | None = None
    instances: Instances | None = None


class Pairing:
    def __init__(self) -> None:
        self._depths: deque[Arrival] = deque(maxlen=_MAX_KEPT)
        self._waiting: list[Pair] = []
        self._lock = threading.Lock()

    def expect(self, image: Arrival, tolerance: float) -> Pair:
        """Call before the image is processed, so that its depth is not pushed out meanwhile."""
        pair = Pair(image.message.header, image.time, image.received)
        with self._lock:
            for depth in self._depths:
                _offer(pair, depth, tolerance)
            self._waiting.append(pair)
        return pair

    def add_depth(self, depth: Arrival, tolerance: float) -> bool:
        """Return whether a result was waiting for it."""
        with self._lock:
            self._depths.append(depth)
            while sum(len(each.message.data) for each in self._depths) > _MAX_BYTES:
                self._depths.popleft()
            for pair in self._waiting:
                _offer(pair, depth, tolerance)
            return any(pair.depth and pair.instances is not None for pair in self._waiting)

    def take(self, now: float) -> tuple[list[Pair], int]:
        """The whole pairs in order, and how many results will never have depth. Call between images."""
        with self._lock:
            waiting = [pair for pair in self._waiting if pair.instances is not None]
            # Once a later result has gone out, an earlier one would be stale.
            over = max((place + 1 for place, pair in enumerate(waiting) if pair.depth), default=0)
            self._waiting = [pair for pair in waiting[over:] if now - pair.received <= MAX_WAIT]
            whole = [pair for pair in waiting[:over] if pair.depth]
            return whole, len(waiting) - len(whole) - len(self._waiting)


def _offer(pair: Pair, depth: Arrival, tolerance: float) -> None:
    gap = abs(depth.time - pair.time)
    is_best = pair.depth is None or gap <= abs(pair.depth.time - pair.time)
    if gap <= tolerance and abs(depth.received - pair.received) <= MAX_WAIT and is_best:
        pair.depth = depth
