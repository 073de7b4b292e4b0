"""Whether a mask is still the same object. FRTM itself knows only looks, so it would follow any look-alike."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from instseg_ros.core.instances import TrackState

from .others import Map, Others, find_blobs

_TO_STAY, _TO_LEARN = 0.25, 0.45  # confidence
_KEPT = 0.5  # of the last frame's confidence; no object changes faster
_SEED_LIKENESS = 0.5  # how far the seed's own filter may fade before it lowers the confidence
# To return, an object needs this confidence and this cosine with its mean features: at first, and after `_LATE` frames.
# The longer it is unseen, the likelier that a newcomer is something else.
_TO_RETURN, _SAME_LOOK, _LATE = (0.55, 0.7), (0.6, 0.88), 25
_RETURN_AREA, _TWIN_AREA = 2.5, 0.75  # of the area that it had
_GROWTH = 1.02  # how fast remembered areas follow the mask's, in a frame
_REACH, _REACH_GROWTH = 0.04, 0.015  # of the frame's diagonal: in one frame, and for each frame unseen
_COAST = 15  # frames for which a hidden object is taken to keep its speed


class Evidence(NamedTuple):
    """One frame, on the target model's coarse grid."""

    features: Map
    scores: Map
    seed_scores: Map  # from the filter as it was seeded; an updated one would vouch for its own mistakes


class Identity:
    """Masks are probabilities on a finer grid than the evidence's."""

    last_cover: Map  # the share of each coarse cell that the last mask covered

    def __init__(self, evidence: Evidence, mask: Map, min_area: int, patience: int) -> None:
        self.state, self.confidence = TrackState.TRACKED, 1.0
        self._evidence, self._min_area, self._patience = evidence, min_area, patience
        self._unseen, self._is_contested = 0, False
        self._velocity, self._others = np.zeros(2), Others(evidence.scores.shape)
        self._area = self._largest = float(np.count_nonzero(mask > 0.5))
        self._see(mask > 0.5)
        self._look = self._look_under(self.last_cover)
        self._usual = self._at_seed = max(_mean_under(self.last_cover, evidence.scores), 0.05)
        self._follow_others(at_seed=True)

    @property
    def is_confident(self) -> bool:
        return self.confidence >= _TO_LEARN

    def claim(self, evidence: Evidence, probabilities: Map) -> Map | None:
        """The part of a refined mask that can be this object, if any."""
        self._evidence = evidence
        if self._unseen:
            self._follow_others()
        probabilities, areas = self._reachable_parts(probabilities)
        has_split_in_twins = np.count_nonzero(areas >= _TWIN_AREA * self._area) > 1 and not self._unseen
        self._is_contested |= has_split_in_twins or self._others.alike_meets(self._blobs(), self.last_cover)
        if self._is_contested or areas.sum() < self._min_area:
            return None
        cover, before = self._cover(probabilities > 0.5), self.confidence
        likeness = _mean_under(cover, evidence.seed_scores) / self._at_seed
        self.confidence = min(_mean_under(cover, evidence.scores) / self._usual, likeness / _SEED_LIKENESS, 1)
        if not self._unseen:
            return probabilities if self.confidence >= max(_TO_STAY, _KEPT * before) else None
        to_return, same_look = (np.interp(self._unseen, (0, _LATE), each) for each in (_TO_RETURN, _SAME_LOOK))
        # The filter was fitted against one scene, and can fire on anything in another.
        is_similar = areas.sum() <= _RETURN_AREA * self._largest and self._look_under(cover) @ self._look >= same_look
        return probabilities if is_similar and self.confidence >= to_return else None

    def settle(self, mask: Map | None) -> None:
        """Take the frame's outcome: what is left of the claim once other tracks have had theirs."""
        if mask is None or (area := int(np.count_nonzero(mask > 0.5))) < self._min_area:
            self._unseen += 1
            self.last_cover = np.zeros_like(self.last_cover)
            # When two equals that met are apart again, nothing says which is which.
            have_parted = self._is_contested and len(self._blobs()) > 1
            self.state = TrackState.LOST if have_parted or self._unseen > self._patience else TrackState.OCCLUDED
            return
        before = self._box
        self._see(mask > 0.5)
        self._velocity += 0.3 * ((self._box - before).mean(0) / (self._unseen + 1) - self._velocity)
        self.state, self._unseen = TrackState.TRACKED, 0
        self._area *= float(np.clip(area / max(self._area, 1), 1 / _GROWTH, _GROWTH))
        self._largest = max(self._largest / _GROWTH, area)
        if self.is_confident:
            self._usual += 0.1 * (_mean_under(self.last_cover, self._evidence.scores) - self._usual)
            self._look = _unit(self._look + 0.1 * self._look_under(self.last_cover))
        self._follow_others()

    def _reachable_parts(self, probabilities: Map) -> tuple[Map, Map]:
        """Without the parts that are too far away or on another thing; and the areas of the rest."""
        count, parts, stats, _ = cv2.connectedComponentsWithStats((probabilities > 0.5).view(np.uint8))
        corners, sizes, areas = stats[:, :2], stats[:, 2:4], stats[:, 4]
        ahead = self._box + self._velocity * min(self._unseen + 1, _COAST)
        reach = math.hypot(*parts.shape) * (_REACH + _REACH_GROWTH * self._unseen)
        low, high = np.minimum(self._box[0], ahead[0]) - reach, np.maximum(self._box[1], ahead[1]) + reach
        is_kept = np.all((corners <= high) & (corners + sizes >= low), 1)
        if (taken := self._others.cells * (self.last_cover == 0)).any():
            taken = cv2.resize(taken, parts.shape[::-1], interpolation=cv2.INTER_NEAREST)
            is_kept &= np.bincount(parts[taken > 0], minlength=count) < 0.5 * areas
        is_kept[0] = True
        return probabilities if is_kept.all() else probabilities * is_kept.take(np.asarray(parts, np.int32)), areas[
            is_kept
        ][1:]

    def _see(self, inside: Map) -> None:
        x, y, width, height = cv2.boundingRect(inside.view(np.uint8))
        self._box = np.array([[x, y], [x + width, y + height]])
        self.last_cover = self._cover(inside)
        self._cells = float(self.last_cover.sum())

    def _cover(self, inside: Map) -> Map:
        size = self._evidence.scores.shape[::-1]
        return cv2.resize(inside.view(np.uint8) * np.uint8(255), size, interpolation=cv2.INTER_AREA) / np.float32(255)

    def _look_under(self, cover: Map) -> Map:
        inside = cover > 0
        return _unit((self._evidence.features[:, inside] * cover[inside]).sum(1))

    def _blobs(self) -> list[Map]:
        return find_blobs(self._evidence.scores / self._usual, self._cells)

    def _follow_others(self, at_seed: bool = False) -> None:
        self._others.follow(self._evidence.scores / self._usual, self._blobs(), self.last_cover, at_seed)


def _mean_under(cover: Map, scores: Map) -> float:
    return float((scores * cover).sum() / (cover.sum() + 1e-6))


def _unit(vector: Map) -> Map:
    return vector / (np.linalg.norm(vector) + 1e-12)
