"""Other things that a target model responds to, followed on its grid so that none is taken for the object."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Map = NDArray[Any]
_AROUND = np.ones((3, 3), np.uint8)
# As shares of the object's usual score. Every update pushes other things' scores down, so even an exact twin often
# scores only half.
_SUSPECT, _ALIKE = 0.2, 0.5
_ALIKE_AREA = 0.4  # of the object's
_ALIKE_FRAMES = 3  # in which a blob must score that well, less those in which it does not
_BESIDE = 4  # cells
_LINGER = 4  # frames for which a thing is remembered after its score has gone


class Others:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.cells: Map = np.zeros(shape, np.uint8)  # above 0 where they are
        self._evidence: Map = np.zeros(shape, np.uint8)  # that each is a look-alike

    def follow(self, scores: Map, blobs: list[Map], cover: Map, at_seed: bool = False) -> None:
        """`cover` is the object's. What first shows beside it, or while it is hidden, may be the object coming out."""
        beside = cv2.dilate(cover, _AROUND, iterations=0 if at_seed else _BESIDE) > 0
        known, evidence = (cv2.dilate(each, _AROUND) for each in (self.cells, self._evidence))
        self.cells = np.maximum(self.cells, 1) - 1
        self._evidence = self._evidence * (self.cells > 0)
        for blob in blobs:
            if not cover[blob].any() and (known[blob].any() or (cover.any() and not beside[blob].any())):
                change = 1 if scores[blob].mean() >= _ALIKE else -1
                self.cells[blob] = _LINGER
                self._evidence[blob] = np.clip(int(evidence[blob].max()) + change, 0, 2 * _ALIKE_FRAMES)

    def alike_meets(self, blobs: list[Map], cover: Map) -> bool:
        """Whether a look-alike and the object now make one blob."""
        alike = self._evidence >= _ALIKE_FRAMES
        needed = max(_ALIKE_AREA * alike.sum(), 1)
        return any(cover[blob].any() and alike[blob].sum() >= needed for blob in blobs)


def find_blobs(scores: Map, object_cells: float) -> list[Map]:
    """Those of about the object's size or more. `scores` are shares of the object's usual one."""
    high = cv2.blur(scores, (3, 3)) > _SUSPECT
    count, blobs, stats, _ = cv2.connectedComponentsWithStats(high.view(np.uint8), connectivity=4)
    return [blobs == label for label in range(1, count) if stats[label, cv2.CC_STAT_AREA] >= _ALIKE_AREA * object_cells]
