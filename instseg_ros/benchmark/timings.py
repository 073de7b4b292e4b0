"""Summaries of measured times."""

from collections import defaultdict
from typing import Any

import numpy as np

from instseg_ros.core.errors import InstsegError

Report = dict[str, Any]


class Timings:
    def __init__(self) -> None:
        self._by_kind: defaultdict[str, list[float]] = defaultdict(list)
        self._parts: defaultdict[str, float] = defaultdict(float)
        self._instances: list[float] = []

    def add(self, seconds: float, keyframe: bool, instances: float, parts: dict[str, float] | None = None) -> None:
        self._by_kind["keyframe" if keyframe else "propagated"].append(1000 * seconds)
        self._instances.append(instances)
        for name, each in (parts or {}).items():
            self._parts[name] += 1000 * each

    def summary(self) -> Report:
        """In milliseconds. Ratios use the mean, because the median would hide the keyframes."""
        times = [each for kind in self._by_kind.values() for each in kind]
        if not times:
            raise InstsegError("no frame could be timed: the tracker did not hold the objects cut from this video")
        return {
            **_spread(times),
            "instances": float(np.mean(self._instances)),
            "kinds": {kind: _spread(each) for kind, each in self._by_kind.items()},
            "parts": {name: total / len(times) for name, total in self._parts.items()},
        }


def _spread(times: list[float]) -> Report:
    median, p99 = np.percentile(times, (50, 99)).tolist()
    return {"frames": len(times), "mean": float(np.mean(times)), "median": median, "p99": p99}
