"""What every reader of labelled data gives."""

import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import cv2

from instseg_ros.core.errors import InputError
from instseg_ros.core.images import Image
from instseg_ros.core.instances import MaskCrop
from instseg_ros.io.frames import decode_image

Complain = Callable[[str], None]  # takes one line that names a file and what in it cannot be used


class Region(NamedTuple):
    name: str  # of its class
    mask: MaskCrop
    crowd: bool = False  # neither object nor background
    track: int = 0  # the same for one object throughout its group of images
    is_stuff: bool = False  # uncountable, such as floor


class Labelled(NamedTuple):
    name: str  # the same wherever the data set is moved
    image: Image
    regions: list[Region]
    group: str = ""  # images of one group stay on one side of a split
    find_file: Callable[[], Path | None] | None = None  # a file that holds this image as it was labelled


@dataclass(frozen=True)
class Source:
    read: Callable[[Complain], Iterator[Labelled]]
    categories: dict[str, int] = field(default_factory=dict)  # the names and ids that the format declares


def clean_name(label: object) -> str:
    """macOS and Windows type the same accented letter, and even a space, as different code points."""
    return " ".join(unicodedata.normalize("NFC", str(label)).split())


def decode_as_labelled(content: bytes, size: tuple[int, int] | None, upright: bool) -> Image:
    """Tools differ on EXIF rotation. The stated size settles it where it can, and `upright` where it cannot."""
    for rotate in (upright, not upright):
        image = decode_image(content, cv2.IMREAD_COLOR | (0 if rotate else cv2.IMREAD_IGNORE_ORIENTATION))
        if size is None or image.shape[:2] == size:
            return image
    assert size
    raise InputError(f"the image is {image.shape[1]}x{image.shape[0]}, but was labelled as {size[1]}x{size[0]}")
