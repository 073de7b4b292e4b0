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
_TO_STAY, _TO_LEARN, _SUSPECT, _ALIKE = 0.25, 0.45, 0.2, 0.5
_KEPT = 0.5  # of the last frame's score; no object changes faster
# To return, an object needs this score and this cosine with its mean features: at first, and after `_LATE` frames.
# The longer it is unseen, the likelier that a newcomer is something else.
_TO_RETURN, _SAME_LOOK, _LATE = (0.55, 0.7), (0.6, 0.88), 25
_RETURN_AREA = 2.5  # at most, of the area that it had
_SEED_LIKENESS = 0.5  # confidence is also held to the seed's own filter, which may have faded to this
_ALIKE_AREA = 0.4  # of the object's
_ALIKE_FRAMES = 3  # in which a blob must score that well, less those in which it does not
_BESIDE = 4  # cells
_LINGER = 4  # frames for which another thing is remembered after its score has gone
_TWIN_AREA, _GROWTH = 0.75, 1.02
_REACH, _REACH_GROWTH = 0.04, 0.015  # of the frame's diagonal: in one frame, and for each frame unseen
_COAST = 15  # frames for which a hidden object is taken to keep its speed


class Identity:
    """Features and the target model's scores are on a coarse grid. Masks are probabilities on a fine one."""

    last_cover: Map  # the share of each coarse cell that the last mask covered

    def __init__(self, features: Map, scores: Map, mask: Map, min_area: int, patience: int) -> None:
        self.state, self.confidence = TrackState.TRACKED, 1.0
        self._scores, self._min_area, self._patience = scores, min_area, patience
        self._unseen, self._is_contested = 0, False
        self._others: Map = np.zeros(scores.shape, np.uint8)  # above 0 where other things that score are
        self._alike_frames: Map = np.zeros(scores.shape, np.uint8)
        self._area = float(np.count_nonzero(mask > 0.5))  # follows the mask's slowly
        self._largest = self._area  # of late
        self._velocity = np.zeros(2)
        self._see(mask > 0.5)
        self._features = features
        self._look = self._look_under(self.last_cover)
        self._usual = self._at_seed = max(self._score_under(self.last_cover), 0.05)
        self._note_others(at_seed=True)

    @property
    def is_confident(self) -> bool:
        return self.confidence >= _TO_LEARN

    def claim(self, features: Map, scores: Map, seed_scores: Map, probabilities: Map) -> Map | None:
        """The part of a refined mask that can be this object, if any.

        `seed_scores` come from the filter as it was seeded. An updated one would vouch for its own mistakes.
        """
        self._features, self._scores = features, scores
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
        area, likeness = stats[1:, 4] @ is_kept[1:], float((seed_scores * cover).sum() / (cover.sum() + 1e-6))
        before = self.confidence
        self.confidence = min(self._score_under(cover) / self._usual, likeness / self._at_seed / _SEED_LIKENESS, 1)
        to_return, same_look = (np.interp(self._unseen, (0, _LATE), each) for each in (_TO_RETURN, _SAME_LOOK))
        needed = to_return if self._unseen else max(_TO_STAY, _KEPT * before)
        if area < self._min_area or self.confidence < needed:
            return None
        # The filter was fitted against one scene, and can fire on anything in another.
        could_return = area <= _RETURN_AREA * self._largest and self._look_under(cover) @ self._look >= same_look
        return probabilities if could_return or not self._unseen else None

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
        self._largest = max(self._largest / _GROWTH, np.count_nonzero(inside))
        if self.is_confident:
            self._usual += 0.1 * (self._score_under(self.last_cover) - self._usual)
            self._look = _unit(self._look + 0.1 * self._look_under(self.last_cover))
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

    def _look_under(self, cover: Map) -> Map:
        inside = cover > 0
        return _unit((self._features[:, inside] * cover[inside]).sum(1))

    def _search_area(self, shape: tuple[int, ...]) -> tuple[Map, Map]:
        ahead = self._box + self._velocity * min(self._unseen + 1, _COAST)
        reach = math.hypot(*shape) * (_REACH + _REACH_GROWTH * self._unseen)
        return np.minimum(self._box[0], ahead[0]) - reach, np.maximum(self._box[1], ahead[1]) + reach

    def _blobs(self) -> list[Map]:
        high = cv2.blur(self._scores, (3, 3)) > _SUSPECT * self._usual
        count, blobs, stats, _ = cv2.connectedComponentsWithStats(high.view(np.uint8), connectivity=4)
        return [blobs == label for label in range(1, count) if stats[label, 4] >= _ALIKE_AREA * self._cells]

    def _note_others(self, at_seed: bool = False) -> None:
        """What first shows beside the object, or while it is hidden, may be the object coming out from cover."""

        def is_new_elsewhere(blob: Map) -> bool:
            return not self._unseen and not blob[beside].any()

        beside = cv2.dilate(self.last_cover, _AROUND, iterations=0 if at_seed else _BESIDE) > 0
        others, frames = (cv2.dilate(each, _AROUND) for each in (self._others, self._alike_frames))
        self._others = np.maximum(self._others, 1) - 1
        self._alike_frames = self._alike_frames * (self._others > 0)
        for blob in self._blobs():
            if not self.last_cover[blob].any() and (others[blob].any() or is_new_elsewhere(blob)):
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


def _unit(vector: Map) -> Map:
    return vector / (np.linalg.norm(vector) + 1e-12)
