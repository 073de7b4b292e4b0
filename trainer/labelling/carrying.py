"""Carrying one labelled frame through its footage, forwards and backwards."""

import logging
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tqdm import tqdm

from instseg_ros.core.errors import InputError
from instseg_ros.core.images import Image
from instseg_ros.core.instances import TrackState
from instseg_ros.io.frames import read_image
from instseg_ros.io.writing import write_image
from instseg_ros.pipeline.tracker import Tracker

from ..data.labelled import Complain, Region
from ..data.labelme import SAME_PICTURE, Shape, difference
from .pictures import Picture, Pictures
from .shapes import new_shape, polygon_shapes

_log = logging.getLogger("instseg_ros.trainer")


def find_frame(pictures: Pictures, bgr: Image, complain: Complain) -> Picture | None:
    """By its pixels, so that it may have been saved by any tool, under any name."""
    searched = tqdm(pictures(complain), "finding the labelled frame", unit="frame", disable=None, leave=False)
    best = min(searched, key=lambda picture: difference(picture.bgr, bgr), default=None)
    return best if best and difference(best.bgr, bgr) < SAME_PICTURE else None


def carry(
    pictures: Pictures, start: Picture, objects: list[Region], tracker: Tracker
) -> Iterator[tuple[Picture, list[Shape]]]:
    """The other frames of `start`'s sequence, in which each object has one group id throughout."""

    def sequence() -> Iterator[Picture]:
        return (each for each in pictures(lambda _: None) if each.sequence == start.sequence)  # `find_frame` complained

    later = (each for each in sequence() if each.number > start.number)
    earlier = _reversed(takewhile(lambda each: each.number < start.number, sequence()))
    for frames in (later, earlier):
        _seed(tracker, start.bgr, objects)
        yield from _follow(tracker, frames)


def _seed(tracker: Tracker, bgr: Image, objects: list[Region]) -> None:
    tracker.reset()
    owners = np.zeros(bgr.shape[:2], np.uint8)
    # The smaller object owns an overlap, as a cup does on a table.
    for number, region in sorted(enumerate(objects, 1), key=lambda each: -each[1].mask.area):
        owners[region.mask.window][region.mask.pixels()] = number
    for number, region in enumerate(objects, 1):
        try:
            tracker.seed(bgr, owners * (owners == number), name=region.name)
        except InputError as error:
            raise InputError(f"cannot follow object {number} ({region.name!r}): {error}") from error


def _follow(tracker: Tracker, frames: Iterable[Picture]) -> Iterator[tuple[Picture, list[Shape]]]:
    for picture in frames:
        found, shapes = tracker(picture.bgr), []
        for number, name, mask, state in zip(found.ids, found.names, found.crops, found.states or (), strict=True):
            shapes += polygon_shapes(mask, new_shape(name, group_id=number))
            if state == TrackState.LOST:
                _log.warning("%r (group %d) was lost at %s, and has no labels past it", name, number, picture.name)
                tracker.remove(number)
        if not tracker.states:
            return
        yield picture, shapes


def _reversed(pictures: Iterable[Picture]) -> Iterator[Picture]:
    """Videos and bags cannot be read backwards, and may not fit in memory, so their frames wait on disk."""
    with TemporaryDirectory() as scratch:
        waiting = []
        for picture in pictures:
            path = picture.file or Path(scratch) / f"{picture.number}.png"
            if not picture.file:
                write_image(path, picture.bgr)
            waiting.append((picture._replace(bgr=np.empty(0)), path))
        for picture, path in reversed(waiting):
            yield picture._replace(bgr=read_image(path))
