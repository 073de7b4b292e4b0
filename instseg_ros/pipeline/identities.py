"""Ids that last from frame to frame, by matching boxes to where earlier ones were heading."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from instseg_ros.core.instances import MAX_ID, Instances

_KNOWN = np.dtype(
    [("id", "i8"), ("label", "i8"), ("box", "f4", 4), ("speed", "f4", 2), ("seen", "f8"), ("misses", "i8")]
)
_MAX_MISSES, _MAX_SECONDS = 30, 2.0
_MAX_KNOWN = 2000
_BUFFER = 0.3  # of a box's size, added all round so that small, quick objects still overlap themselves
_MIN_OVERLAP = 0.3
_OTHER_CLASS = 0.45  # what an overlap counts for if the class has changed, as between car and truck


class Identities:
    def __init__(self) -> None:
        self._known = np.zeros(0, _KNOWN)
        self._next = 0

    def forget(self) -> None:
        """Later objects get new ids."""
        self._known = self._known[:0]

    def follow(self, earlier: "Identities") -> None:
        """Go on from another's ids, so that none passes to a different object."""
        self._next = (earlier._next + _MAX_KNOWN // 2) % MAX_ID  # it may still be at work on one frame

    def assign(self, instances: Instances, time: float) -> Instances:
        known = self._known[(self._known["misses"] <= _MAX_MISSES) & (time - self._known["seen"] <= _MAX_SECONDS)]
        elapsed = np.maximum(time - known["seen"], 0).astype(np.float32)[:, None]
        merit = _buffered_overlaps(instances.boxes, known["box"] + np.tile(known["speed"] * elapsed, 2))
        merit *= np.where(instances.labels[:, None] == known["label"], 1, _OTHER_CLASS)
        # Of two that fit equally, the one seen last is the likelier.
        rows, columns = _greedy_pairs(merit > _MIN_OVERLAP, merit * (1 - known["misses"] / (4 * _MAX_MISSES)))
        found = np.zeros(len(instances), _KNOWN)
        found["label"], found["box"], found["seen"] = instances.labels, instances.boxes, time
        found["id"][rows] = known["id"][columns]
        moves = instances.boxes[rows] - known["box"][columns]
        speeds = (moves[:, :2] + moves[:, 2:]) / 2 / np.where(elapsed[columns] > 0, elapsed[columns], np.inf)
        found["speed"][rows] = 0.6 * known["speed"][columns] + 0.4 * speeds
        if new := len(found) - len(rows):
            found["id"][found["id"] == 0] = self._new_ids(new, set(known["id"].tolist()))
        known["misses"] += 1
        self._known = np.concatenate((found, np.delete(known, columns)))[:_MAX_KNOWN]
        return replace(instances, track_ids=found["id"].copy())

    def _new_ids(self, count: int, in_use: set[int]) -> list[int]:
        """They wrap round, to fit a mono16 image."""
        ids: list[int] = []
        while len(ids) < count:
            self._next = self._next % MAX_ID + 1
            if self._next not in in_use:
                ids.append(self._next)
        return ids


def _buffered_overlaps(first: NDArray[np.float32], second: NDArray[np.float32]) -> NDArray[np.float32]:
    def grown(boxes: NDArray[np.float32]) -> tuple[NDArray[np.float32], ...]:
        border = _BUFFER * (boxes[:, 2:] - boxes[:, :2]) + 1
        low, high = (boxes[:, :2] - border).T, (boxes[:, 2:] + border).T
        return low, high, (high - low).prod(0)

    (low, high, areas), (other_low, other_high, other_areas) = grown(first), grown(second)
    width, height = (
        np.maximum(np.minimum.outer(high[axis], other_high[axis]) - np.maximum.outer(low[axis], other_low[axis]), 0)
        for axis in range(2)
    )
    shared = width * height
    return shared / (np.add.outer(areas, other_areas) - shared)


def _greedy_pairs(allowed: NDArray[np.bool_], merit: NDArray[np.float64]) -> tuple[list[int], list[int]]:
    rows, columns = allowed.nonzero()
    order = np.argsort(-merit[rows, columns], kind="stable")
    pairs: dict[int, int] = {}
    taken = set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in pairs and column not in taken:
            pairs[row] = column
            taken.add(column)
    return list(pairs), list(pairs.values())
