"""The result of segmenting one image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from instseg_ros.core.errors import InputError

MAX_ID = 0xFFFF  # what a mono16 image holds


class TrackState(IntEnum):
    TRACKED = 0
    OCCLUDED = 1  # not seen in this frame, but still looked for
    LOST = 2  # given up; seed it again


@dataclass(frozen=True, eq=False)
class MaskCrop:
    """A rectangle of the image that holds all of one mask, at one bit a pixel."""

    x: int
    y: int
    width: int
    height: int
    bits: NDArray[np.uint8]  # row by row with no padding, most significant bit first

    def __post_init__(self) -> None:
        if len(self.bits) != (self.width * self.height + 7) // 8:
            raise InputError(f"{len(self.bits)} bytes do not hold a {self.width}x{self.height} mask")

    @classmethod
    def pack(cls, x: int, y: int, pixels: NDArray[np.bool_]) -> MaskCrop:
        return cls(x, y, pixels.shape[1], pixels.shape[0], np.packbits(pixels))

    @classmethod
    def around(cls, pixels: NDArray[Any], x: int = 0, y: int = 0) -> MaskCrop:
        """The tightest crop of a mask whose own corner is at `x`, `y`."""
        rows = np.flatnonzero(pixels.any(1))
        if not len(rows):
            return cls(0, 0, 0, 0, np.zeros(0, np.uint8))
        band = pixels[rows[0] : rows[-1] + 1]
        columns = np.flatnonzero(band.any(0))
        return cls.pack(x + int(columns[0]), y + int(rows[0]), band[:, columns[0] : columns[-1] + 1])

    @property
    def box(self) -> tuple[int, int, int, int]:
        return self.x, self.y, self.x + self.width, self.y + self.height

    @property
    def area(self) -> int:
        return int(np.count_nonzero(self.pixels()))

    @property
    def window(self) -> tuple[slice, slice]:
        """The index of this crop in the full image."""
        return slice(self.y, self.y + self.height), slice(self.x, self.x + self.width)

    def pixels(self) -> NDArray[np.bool_]:
        flat = np.unpackbits(self.bits, count=self.width * self.height)
        return flat.view(np.bool_).reshape(self.height, self.width)


@dataclass(frozen=True, eq=False)
class Segment:
    """A part of a panoptic map. No two share a pixel."""

    label: int  # stuff labels follow the class labels
    name: str
    crop: MaskCrop
    instance: int | None  # a thing's index among the instances; None for stuff


@dataclass(frozen=True, eq=False)
class Instances:
    """Objects in one image, best score first, in that image's pixels."""

    boxes: NDArray[np.float32]  # [N, 4]: x1, y1, x2, y2
    scores: NDArray[np.float32]
    labels: NDArray[np.int64]  # from 0
    names: list[str]
    crops: Sequence[MaskCrop]
    image_size: tuple[int, int]  # height, width
    keyframe: bool = True  # False when deep features were propagated from an earlier frame
    track_ids: NDArray[np.int64] | None = None  # from 1; each lasts as long as its object is followed
    states: list[TrackState] | None = None  # a tracker's; a track that is not TRACKED has an empty mask
    segments: Sequence[Segment] | None = None  # a panoptic model's

    def __post_init__(self) -> None:
        columns = self.boxes, self.scores, self.labels, self.names, self.crops, self.track_ids, self.states
        if len({len(column) for column in columns if column is not None}) > 1:
            raise InputError("boxes, scores, labels, names, crops, track ids and states differ in length")

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, selection: Any) -> Instances:
        """Select by index, slice, index list or boolean array. The panoptic segments are left behind."""
        rows = np.atleast_1d(np.arange(len(self))[selection])
        return replace(
            self,
            boxes=self.boxes[rows],
            scores=self.scores[rows],
            labels=self.labels[rows],
            names=[self.names[row] for row in rows],
            crops=[self.crops[row] for row in rows],
            track_ids=None if self.track_ids is None else self.track_ids[rows],
            states=None if self.states is None else [self.states[row] for row in rows],
            segments=None,
        )

    @property
    def ids(self) -> list[int]:
        """The track ids or, for a lone image, 1 onwards."""
        return list(range(1, len(self) + 1)) if self.track_ids is None else self.track_ids.tolist()

    def masks(self) -> NDArray[np.bool_]:
        """Full-size masks, [N, height, width]. Use `crops` where memory matters."""
        masks = np.zeros((len(self), *self.image_size), np.bool_)
        for mask, crop in zip(masks, self.crops, strict=True):
            mask[crop.window] = crop.pixels()
        return masks

    def instance_image(self) -> NDArray[np.uint16]:
        """Each pixel's instance index plus one; 0 is background. The better score owns an overlap."""
        return self._paint(np.arange(len(self)) + 1)

    def class_image(self) -> NDArray[np.uint16]:
        """Each pixel's label plus one, with the same owners as `instance_image`."""
        return self._paint(self.labels + 1)

    def track_image(self) -> NDArray[np.uint16]:
        """Each pixel's track id; 0 is background."""
        if self.track_ids is None or self.track_ids.max(initial=0) > MAX_ID:
            raise InputError(f"these instances have no track ids, or ids above {MAX_ID}")
        return self._paint(self.track_ids)

    def panoptic_image(self) -> NDArray[np.uint16]:
        """Each pixel's index in `segments` plus one; 0 is unknown."""
        if self.segments is None:
            raise InputError("these instances have no panoptic segments; they need a model such as upsnet")
        return self._paint(np.arange(len(self.segments)) + 1, [each.crop for each in self.segments])

    def _paint(self, values: NDArray[Any], crops: Sequence[MaskCrop] | None = None) -> NDArray[np.uint16]:
        crops = self.crops if crops is None else crops
        image = np.zeros(self.image_size, np.uint16)
        for crop, value in zip(crops[::-1], values.astype(np.uint16)[::-1], strict=True):
            np.copyto(image[crop.window], value, where=crop.pixels())
        return image
