"""Augmented views of labelled images: mosaics, pasted objects, scale, flips and colour."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from instseg_ros.core.images import Image

from .data.labelled import Labelled, Region
from .data.store import Store

_GREY = 114
_RARE = 0.05  # images of a class that is in fewer than this share are repeated
_MIN_SIDE = 4  # pixels; a smaller remnant of an object is ignored
_MIN_VISIBLE = 0.1


@dataclass(frozen=True)
class Augmentation:
    scales: tuple[float, float]
    mosaic: float = 0
    pasted: int = 0
    repeat_rare: bool = False


@dataclass
class Patch:
    """An object in a view."""

    label: int  # -1 where nothing should be learnt
    x: int
    y: int
    pixels: NDArray[np.uint8]  # 255 inside
    is_stuff: bool = False  # then the label counts among the stuff classes

    @property
    def box(self) -> tuple[int, int, int, int]:
        x, y, width, height = cv2.boundingRect(self.pixels >> 7)
        return self.x + x, self.y + y, self.x + x + width, self.y + y + height


class View(NamedTuple):
    bgr: Image
    patches: list[Patch]


class Views:
    def __init__(
        self,
        store: Store,
        rows: Sequence[int],
        class_names: Sequence[str],
        size: tuple[int, int],
        flip: bool = True,
        stuff_names: Sequence[str] = (),
        letterbox: bool = False,
    ) -> None:
        self._stuff, self._letterbox = {name: label for label, name in enumerate(stuff_names)}, letterbox
        self._store, self._rows, self.size, self._flip = store, np.array(rows), size, flip
        self._labels = {name: label for label, name in enumerate(class_names)}
        having = {name: np.intersect1d(found, self._rows) for name, found in store.rows_with.items()}
        self._rows_with = [(name, found) for name, found in having.items() if len(found)]
        repeats = np.ones(len(rows))
        for _, found in self._rows_with:
            places = np.searchsorted(self._rows, found)
            repeats[places] = np.maximum(repeats[places], (_RARE * len(rows) / len(found)) ** 0.5)
        self._cumulative = np.cumsum(repeats)

    def __len__(self) -> int:
        return len(self._rows)

    def draw(self, random: np.random.Generator, augmentation: Augmentation) -> View:
        height, width = self.size
        view = View(np.full((height, width, 3), _GREY, np.uint8), [])
        tiles = [(0, 0, width, height)]
        if random.random() < augmentation.mosaic:
            x, y = (random.uniform(0.25, 0.75, 2) * (width, height)).astype(int).tolist()
            tiles = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
        for tile in tiles:
            self._add_image(view, self._pick(random, augmentation), np.array(tile), random, augmentation)
        for _ in range(random.integers(augmentation.pasted + 1) if self._rows_with else 0):
            self._paste_object(view, random, augmentation)
        return View(jitter_colours(view.bgr, random), view.patches)

    def _pick(self, random: np.random.Generator, augmentation: Augmentation) -> Labelled:
        if augmentation.repeat_rare:
            return self._store[self._rows[np.searchsorted(self._cumulative, random.random() * self._cumulative[-1])]]
        return self._store[random.choice(self._rows)]

    def _scale(self, image: Image, random: np.random.Generator, augmentation: Augmentation) -> NDArray[np.float64]:
        """Along x and y, around the stretch that serving applies. A negative x flips."""
        height, width = image.shape[:2]
        served = np.array(self.size if height > width else self.size[::-1]) / (width, height)
        if self._letterbox:
            served[:] = served.min()
        zoom = np.exp(random.uniform(*np.log(augmentation.scales)) + random.uniform(-0.1, 0.1) * np.array([1, -1]))
        return served * zoom * (random.choice([-1, 1]) if self._flip else 1, 1)

    def _add_image(
        self,
        view: View,
        labelled: Labelled,
        tile: NDArray[np.int64],
        random: np.random.Generator,
        augmentation: Augmentation,
    ) -> None:
        scale = self._scale(labelled.image, random, augmentation)
        extent = np.abs(scale) * labelled.image.shape[1::-1]
        offset = tile[:2] + random.random(2) * (tile[2:] - tile[:2] - extent) + extent * (scale < 0)
        view.bgr[tile[1] : tile[3], tile[0] : tile[2]] = place(labelled.image, scale, offset, tile, _GREY)
        patches = (self._patch(region, scale, offset, tile) for region in labelled.regions)
        view.patches.extend(filter(None, patches))

    def _patch(
        self, region: Region, scale: NDArray[np.float64], offset: NDArray[np.float64], tile: NDArray[np.int64]
    ) -> Patch | None:
        corners = np.reshape(region.mask.box, (2, 2)) * scale + offset
        low = np.maximum(np.floor(corners.min(0)), tile[:2]).astype(int)
        high = np.minimum(np.ceil(corners.max(0)), tile[2:]).astype(int)
        if (high <= low).any():
            return None
        source = region.mask.pixels().view(np.uint8) * np.uint8(255)
        pixels = place(source, scale, corners[0], np.concatenate((low, high)), 0)
        if region.is_stuff:
            label = self._stuff.get(region.name)
            return None if label is None else Patch(label, int(low[0]), int(low[1]), pixels, True)
        is_remnant = cv2.mean(pixels)[0] * pixels.size < _MIN_VISIBLE * cv2.sumElems(source)[0] * abs(scale.prod())
        is_ignored = region.crowd or is_remnant or (high - low).max() < _MIN_SIDE
        return Patch(-1 if is_ignored else self._labels.get(region.name, -1), int(low[0]), int(low[1]), pixels)

    def _paste_object(self, view: View, random: np.random.Generator, augmentation: Augmentation) -> None:
        """Of any class with equal chance."""
        name, rows = self._rows_with[random.integers(len(self._rows_with))]
        labelled = self._store[random.choice(rows)]
        regions = [each for each in labelled.regions if each.name == name and not each.crowd]
        region = regions[random.integers(len(regions))]
        scale, size = self._scale(labelled.image, random, augmentation), np.array(self.size[::-1])
        corners = np.reshape(region.mask.box, (2, 2))
        scale /= max(np.abs((corners[1] - corners[0]) * scale / size).max() / 0.6, 1)
        offset = random.uniform(0.1, 0.9, 2) * size - corners.mean(0) * scale
        if (patch := self._patch(region, scale, offset, np.array([0, 0, *size]))) is None or patch.label < 0:
            return
        height, width = patch.pixels.shape
        window = np.array([patch.x, patch.y, patch.x + width, patch.y + height])
        behind = view.bgr[patch.y : window[3], patch.x : window[2]]
        cv2.copyTo(place(labelled.image, scale, offset, window, _GREY), patch.pixels >> 7, behind)
        for other in view.patches:
            _occlude(other, patch)
        view.patches.append(patch)


def place(
    image: Image, scale: NDArray[np.float64], offset: NDArray[np.float64], window: NDArray[np.int64], border: int
) -> Image:
    """The part within `window` (x1, y1, x2, y2) of an image that is scaled and has its corner moved to `offset`."""
    shift = offset - window[:2] + scale / 2 - 0.5  # OpenCV counts from pixel centres
    matrix = np.column_stack((np.diag(scale), shift))
    return cv2.warpAffine(image, matrix, (window[2:] - window[:2]).tolist(), borderValue=(border,) * 3)


def _occlude(behind: Patch, front: Patch) -> None:
    x, y = front.x - behind.x, front.y - behind.y
    shared = behind.pixels[max(y, 0) : max(y + len(front.pixels), 0), max(x, 0) : max(x + front.pixels.shape[1], 0)]
    if shared.size:
        before = cv2.sumElems(behind.pixels)[0]
        shared[:] = cv2.subtract(shared, front.pixels[max(-y, 0) :, max(-x, 0) :][: len(shared), : shared.shape[1]])
        if cv2.sumElems(behind.pixels)[0] < 2 * _MIN_VISIBLE * before and not behind.is_stuff:
            behind.label = -1


def jitter_colours(bgr: Image, random: np.random.Generator) -> Image:
    """Saturation, tint, contrast and brightness as one matrix. Hue stays, since colour often tells parts apart."""
    saturation, contrast, gain = np.exp(random.uniform(-1, 1, 3) * (0.35, 0.2, 0.25))
    mix = saturation * np.eye(3) + (1 - saturation) * np.array([0.114, 0.587, 0.299])
    gains = gain * random.uniform(0.95, 1.05, (3, 1))
    return cv2.transform(bgr, gains * np.column_stack((contrast * mix, np.full(3, _GREY * (1 - contrast)))))
