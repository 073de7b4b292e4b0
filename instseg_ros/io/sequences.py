"""Footage with label images, as DAVIS and YouTube-VOS store it."""

from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from instseg_ros.core.errors import InputError
from instseg_ros.core.files import write_atomically
from instseg_ros.core.images import Image, check_size
from instseg_ros.io.frames import IMAGE_SUFFIXES, Video, find_files, is_video, read_image

LabelImage = NDArray[np.uint8]
_VOID = 255
# PASCAL VOC's colours, which DAVIS uses: an id's bits are dealt out to red, green and blue from the top down.
_PALETTE = [
    sum((label >> (3 * place + channel) & 1) << (7 - place) for place in range(3))
    for label in range(256)
    for channel in range(3)
]


def read_labels(path: Path) -> LabelImage:
    """An object's id at each pixel. In a colour picture, each colour but black is an object."""
    try:
        with PIL.Image.open(path) as picture:  # OpenCV would turn palette indices into colours
            check_size(picture.height, picture.width)
            if picture.format == "JPEG":
                raise InputError("JPEG blurs labels; save it as PNG")
            is_plain = picture.mode in ("P", "L", "1") or picture.mode.startswith("I")
            values: Image = np.array(picture if is_plain else picture.convert("RGBA")).astype(np.int32)
    except (OSError, InputError, PIL.Image.DecompressionBombError) as error:
        raise InputError(f"cannot read {path} as a label image: {error}") from error
    if values.ndim == 3:
        colours = values[..., :3] * (values[..., 3:] > 0)
        is_grey = (colours == colours[..., :1]).all()
        values = (
            colours[..., 0]
            if is_grey
            else np.searchsorted(np.union1d(packed := colours @ [1 << 16, 256, 1], 0), packed)
        )
    if values.max() > _VOID:
        raise InputError(f"{path} has labels above {_VOID}, or more colours than that")
    # 255 is the object in DAVIS 2016's two-level masks, and "void" beside numbered objects.
    values[values == _VOID] = not (values % _VOID).any()
    return values.astype(np.uint8)


def write_labels(path: Path, labels: LabelImage) -> None:
    picture = PIL.Image.fromarray(labels)
    picture.putpalette(_PALETTE)
    picture.save(content := BytesIO(), "PNG", compress_level=1)
    write_atomically(path, content.getvalue())


def named_frames(path: Path) -> Iterator[tuple[str, Image]]:
    """A folder's images by their stems, or a video's frames by their numbers."""
    if is_video(path):
        return ((f"{number:05}", frame) for number, frame in enumerate(Video.open(path).frames()))
    files = find_files([path], IMAGE_SUFFIXES)
    if len({file.stem for file in files}) < len(files):
        raise InputError(f"{path} holds two frames of one name; give one sequence's folder")
    return ((file.stem, read_image(file)) for file in files)


@dataclass(frozen=True)
class Sequence:
    name: str
    footage: Path  # a folder of frames, or a video
    masks: Path

    def frames(self) -> Iterator[tuple[str, Image, LabelImage | None]]:
        """Each frame's name, pixels and, if it has them, labels."""
        masks = {path.stem: path for path in find_files([self.masks], frozenset({".png"}))}
        for stem, frame in named_frames(self.footage):
            labels = read_labels(masks[stem]) if stem in masks else None
            if labels is not None and labels.shape != frame.shape[:2]:
                raise InputError(f"{masks[stem]} and its frame differ in size")
            yield stem, frame, labels


def pair_sequences(annotations: Path, images: Path) -> list[Sequence]:
    """Each folder of PNGs below `annotations`, with the folder or video of that name below `images`."""
    sequences = []
    for masks in dict.fromkeys(path.parent for path in find_files([annotations], frozenset({".png"}))):
        place = images / masks.relative_to(annotations)
        videos = (
            [each for each in place.parent.iterdir() if is_video(each) and each.stem == place.name]
            if place.parent.is_dir()
            else []
        )
        if not videos and (not place.is_dir() or place == masks):
            raise InputError(f"the masks in {masks} have no frames at {place}")
        sequences.append(Sequence(masks.name, videos[0] if videos else place, masks))
    return sequences
