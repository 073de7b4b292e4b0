"""Whether a mask is still the same object. FRTM itself knows only looks, so it would follow any look-alike."""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from instseg_ros.core.instances import TrackState

Map = NDArray[Any]
_AROUND = np.ones((3, 3), np.uint8)
# Scores, as shares of the object's usual one. Every update pushes other things' scores down, so even an exact twin
# often scores only half.
_TO_STAY, _TO_LEARN, _TO_RETURN, _SUSPECT, _ALIKE = 0.25, 0.45, 0.55, 0.2, 0.5
_ALIKE_AREA = 0.4  # of the object's
_ALIKE_FRAMES = 3  # in which a blob must score that well, less those in which it does not
_LINGER = 4  # frames for which another thing is remembered after its score has gone
_TWIN_AREA, _GROWTH = 0.75, 1.02
_REACH, _REACH_GROWTH = 0.04, 0.015  # of the frame's diagonal: in one frame, and for each frame unseen
_COAST = 15  # frames for which a hidden object is taken to keep its speed


class Identity:
    """Scores are the target model's, on a coarse grid. Masks are probabilities on a fine one."""

    last_cover: Map  # the share of each coarse cell that the last mask covered

    def __init__(self, scores: Map, mask: Map, min_area: int, patience: int) -> None:
        self.state, self.confidence = TrackState.TRACKED, 1.0
        self._scores, self._min_area, self._patience = scores, min_area, patience
        self._unseen, self._is_contested = 0, False
        self._others: Map = np.zeros(scores.shape, np.uint8)  # above 0 where other things that score are
        self._alike_frames: Map = np.zeros(scores.shape, np.uint8)
        self._area = float(np.count_nonzero(mask > 0.5))  # follows the mask's slowly
        self._velocity = np.zeros(2)
        self._see(mask > 0.5)
        self._usual = max(self._score_under(self.last_cover), 0.05)
        self._note_others()

    @property
    def is_confident(self) -> bool:
        return self.confidence >= _TO_LEARN

    def claim(self, scores: Map, probabilities: Map) -> Map | None:
        """The part of a refined mask that can be this object, if any."""
        self._scores = scores
        if self._unseen:
            self._note_others()
        if self._is_contested or self._meets_alike():
            self._is_contested = True
            return None
        count, parts, stats, _ = cv2.connectedComponentsWithStats((probabilities > 0.5).view(np.uint8))
        low, high = self._search_area(probabilities.shape)
        is_kept = np.all((stats[:, :2] <= high) & (stats[:, :2] + stats[:, 2:4] >= low), 1)
        if self._others.any():
            taken = cv2.resize(
                self._others * (self.last_cover == 0), parts.shape[::-1], interpolation=cv2.INTER_NEAREST
            )
            is_kept &= np.bincount(parts[taken > 0], minlength=count) < 0.5 * stats[:, 4]
        is_kept[0] = True
        if np.count_nonzero(stats[1:, 4] * is_kept[1:] >= _TWIN_AREA * self._area) > 1 and not self._unseen:
            self._is_contested = True  # it has taken in a twin, and they have parted
            return None
        if not is_kept.all():
            probabilities = probabilities * is_kept[parts]
        cover = self._cover(probabilities > 0.5)
        area, needed = stats[1:, 4] @ is_kept[1:], _TO_RETURN if self._unseen else _TO_STAY
        self.confidence = min(self._score_under(cover) / self._usual, 1)
        return probabilities if area >= self._min_area and self.confidence >= needed else None

    def settle(self, mask: Map | None) -> None:
        """Take the frame's outcome: what is left of the claim once other tracks have had theirs."""
        if mask is None or np.count_nonzero(inside := mask > 0.5) < self._min_area:
            self._unseen += 1
            self.last_cover = np.zeros_like(self.last_cover)
            self.state = (
                TrackState.LOST if self._unseen > self._patience or self._have_parted() else TrackState.OCCLUDED
            )
            return
        before = self._box
        self._see(inside)
        self._velocity += 0.3 * ((self._box - before).mean(0) / (self._unseen + 1) - self._velocity)
        self.state, self._unseen = TrackState.TRACKED, 0
        self._area *= float(np.clip(np.count_nonzero(inside) / max(self._area, 1), 1 / _GROWTH, _GROWTH))
        if self.is_confident:
            self._usual += 0.1 * (self._score_under(self.last_cover) - self._usual)
        self._note_others()

    def _see(self, inside: Map) -> None:
        x, y, width, height = cv2.boundingRect(inside.view(np.uint8))
        self._box = np.array([[x, y], [x + width, y + height]])
        self.last_cover = self._cover(inside)
        self._cells = float(self.last_cover.sum())

    def _cover(self, inside: Map) -> Map:
        return cv2.resize(
            inside.view(np.uint8) * np.uint8(255), self._scores.shape[::-1], interpolation=cv2.INTER_AREA
        ) / np.float32(255)

    def _score_under(self, cover: Map) -> float:
        return float((self._scores * cover).sum() / (cover.sum() + 1e-6))

    def _search_area(self, shape: tuple[int, ...]) -> tuple[Map, Map]:
        ahead = self._box + self._velocity * min(self._unseen + 1, _COAST)
        reach = math.hypot(*shape) * (_REACH + _REACH_GROWTH * self._unseen)
        return np.minimum(self._box[0], ahead[0]) - reach, np.maximum(self._box[1], ahead[1]) + reach

    def _blobs(self) -> list[Map]:
        high = cv2.blur(self._scores, (3, 3)) > _SUSPECT * self._usual
        count, blobs, stats, _ = cv2.connectedComponentsWithStats(high.view(np.uint8), connectivity=4)
        return [blobs == label for label in range(1, count) if stats[label, 4] >= _ALIKE_AREA * self._cells]

    def _note_others(self) -> None:
        """While the object is hidden, only what grows out of another thing is another thing."""
        others, frames = (cv2.dilate(each, _AROUND) for each in (self._others, self._alike_frames))
        self._others = np.maximum(self._others, 1) - 1
        self._alike_frames = self._alike_frames * (self._others > 0)
        for blob in self._blobs():
            if others[blob].any() if self._unseen else not self.last_cover[blob].any():
                evidence = int(frames[blob].max()) + (1 if self._score_under(blob) >= _ALIKE * self._usual else -1)
                self._others[blob], self._alike_frames[blob] = _LINGER, np.clip(evidence, 0, 2 * _ALIKE_FRAMES)

    def _meets_alike(self) -> bool:
        alike = self._alike_frames >= _ALIKE_FRAMES
        return bool(alike.any()) and any(
            self.last_cover[blob].any() and alike[blob].sum() >= _ALIKE_AREA * alike.sum() for blob in self._blobs()
        )

    def _have_parted(self) -> bool:
        """Two equals that met are apart again, and nothing says which is which."""
        return self._is_contested and len(self._blobs()) > 1
