"""One object in a few frames: two to fit a target model to, and others for the refiner to segment."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from instseg_ros.core.errors import InputError
from instseg_ros.core.images import Image

from ..data.labelled import Labelled, Region
from ..data.store import Store
from ..views import jitter_colours

SIDE = 320
REFERENCES, TESTS = 2, 3
_VIDEO_SHARE = 0.45  # where there are stills too: they bring variety, but only video shows real change
_OBJECT_SIZES = 45, 300  # pixels
_MIN_AREA = 400
_MAX_GAP = 20  # frames


class Shot(NamedTuple):
    bgr: Image
    mask: Image  # uint8, 255 on the object


class Snippets:
    def __init__(self, store: Store, rows: Sequence[int]) -> None:
        self._store = store
        self._videos = [group for group in store.groups if group.start in np.asarray(rows)]
        self._stills = np.setdiff1d(rows, [row for group in self._videos for row in group])

    def draw(self, random: np.random.Generator) -> list[Shot]:
        for _ in range(1000):
            from_video = self._videos and not (len(self._stills) and random.random() > _VIDEO_SHARE)
            if shots := (self._from_video if from_video else self._from_still)(random):
                return shots
        raise InputError(f"the data has too few objects of {_MIN_AREA} pixels or more to train a tracker on")

    def _from_video(self, random: np.random.Generator) -> list[Shot] | None:
        rows = self._videos[random.integers(len(self._videos))]
        start = int(random.integers(rows.start, rows.stop))
        first = self._store[start]
        if (region := _choose(first, random)) is None:
            return None
        pose = _pose(region, random)
        shots = [_shoot(first, region, pose, change, random) for change in (0.3, 1)]
        for row in np.clip(start + random.integers(-_MAX_GAP, _MAX_GAP + 1, TESTS), rows.start, rows.stop - 1):
            later = self._store[row]
            same = next((each for each in later.regions if each.track == region.track), None)
            shot = _shoot(later, same or region, pose, 0.5, random)
            shots.append(shot if same else shot._replace(mask=shot.mask * 0))
        return shots

    def _from_still(self, random: np.random.Generator) -> list[Shot] | None:
        still, other = (self._store[random.choice(self._stills)] for _ in range(2))
        if (region := _choose(still, random)) is None:
            return None
        pose = _pose(region, random)
        shots = [_shoot(still, region, pose, change, random) for change in (0.3, 0.7, *(1.3,) * TESTS)]
        if (stranger := _choose(other, random)) is None:
            return shots
        for index in range(REFERENCES, len(shots)):
            shot, chance = shots[index], random.random()
            scene = _shoot(other, stranger, _pose(stranger, random), 1, random)
            if chance < 0.2:  # in new surroundings
                shots[index] = shot._replace(bgr=_over(shot, scene.bgr))
            elif chance < 0.45:  # behind something
                shots[index] = Shot(_over(scene, shot.bgr), cv2.subtract(shot.mask, scene.mask))
            elif chance < 0.5:  # gone
                shots[index] = Shot(scene.bgr, shot.mask * 0)
        return shots


def _choose(labelled: Labelled, random: np.random.Generator) -> Region | None:
    usable = [each for each in labelled.regions if not each.crowd and each.mask.area >= _MIN_AREA]
    return usable[random.integers(len(usable))] if usable else None


def _pose(region: Region, random: np.random.Generator) -> Image:
    """A 2x2 matrix that all of a snippet's frames share."""
    size = np.exp(random.uniform(*np.log(_OBJECT_SIZES)))
    scale = np.clip(size / (region.mask.width * region.mask.height) ** 0.5, 0.35, 1.8)
    return np.diag([random.choice([-1, 1]), 1]) * scale


def _shoot(labelled: Labelled, region: Region, pose: Image, change: float, random: np.random.Generator) -> Shot:
    turn = cv2.getRotationMatrix2D((0, 0), random.normal(0, 9 * change), np.exp(random.normal(0, 0.14 * change)))
    linear = (turn[:, :2] + random.normal(0, 0.06 * change, (2, 2))) @ pose
    if change > 1 and random.random() < 0.25:
        linear[0] *= -1
    centre = np.reshape(region.mask.box, (2, 2)).mean(0)
    matrix = np.column_stack((linear, random.uniform(0.25, 0.75, 2) * SIDE - linear @ centre))
    # A mirrored border would show unlabelled twins of the object.
    bgr = cv2.warpAffine(labelled.image, matrix, (SIDE, SIDE), borderMode=cv2.BORDER_REPLICATE)
    if random.random() < 0.15 * change:
        bgr = cv2.blur(bgr, (2 * random.integers(0, 4, 2) + 1).tolist())
    matrix[:, 2] += linear @ (region.mask.x, region.mask.y)
    mask = cv2.warpAffine(region.mask.pixels().view(np.uint8) * np.uint8(255), matrix, (SIDE, SIDE))
    return Shot(jitter_colours(bgr, random) if random.random() < 0.5 * change else bgr, mask)


def _over(front: Shot, background: Image) -> Image:
    return cv2.copyTo(front.bgr, front.mask >> 7, background.copy())


def spoil_hints(scores: Image, mask: Image, random: np.random.Generator) -> Image:
    """[2, h, w]: scores as a changing object gives them, and a last mask as an erring tracker leaves it."""

    def field(cells: int, side: int) -> Image:
        return cv2.resize(
            random.normal(0, 1, (cells, cells)).astype(np.float32), (side, side), interpolation=cv2.INTER_CUBIC
        )

    if random.random() < 0.5:
        scores = scores * (random.uniform(0.6, 1.1) + 0.15 * field(5, len(scores))) + 0.05 * field(8, len(scores))
    side = 4 * len(scores)
    last = cv2.resize(mask, (side, side), interpolation=cv2.INTER_AREA)
    motion = random.choice([0.005, 0.015, 0.04]) * side
    places = np.mgrid[:side, :side][::-1].astype(np.float32)
    x, y = (place + float(random.normal(0, motion)) + motion / 2 * field(4, side) for place in places)
    last = cv2.remap(last, x.astype(np.float32), y.astype(np.float32), cv2.INTER_LINEAR)
    if random.random() < 0.35:
        last[field(7, side) > random.uniform(0, 1)] = 0
    if random.random() < 0.35:
        near = cv2.dilate(last, np.ones((random.integers(5, 30),) * 2, np.uint8)) > 0
        last[near & (field(7, side) > random.uniform(0.3, 1.2))] = 255
    if not last.any() and random.random() < 0.6:  # it was there a frame ago
        last[field(4, side) > 1] = 255
    cover = cv2.resize(last, scores.shape[::-1], interpolation=cv2.INTER_AREA) / 255 * (random.random() > 0.15)
    return np.stack((scores, cover)).astype(np.float32)
