"""Reading images, folders of images and videos."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import PIL.Image

from instseg_ros.core.errors import InputError
from instseg_ros.core.images import Image, check_size

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
VIDEO_SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"})
BAG_SUFFIXES = frozenset({".db3", ".mcap"})
_JPEG_END = b"\xff\xd9"


def decode_image(content: bytes | memoryview, flags: int = cv2.IMREAD_COLOR) -> Image:
    """Decode a file's bytes to BGR, after checking from its header that the size is within limits."""
    try:
        with PIL.Image.open(file := BytesIO(content)) as header:
            check_size(header.height, header.width)
            # OpenCV 4 fills the missing part of a JPEG with grey, and reports success.
            is_cut_short = header.format == "JPEG" and _JPEG_END not in file.read()
    except PIL.Image.DecompressionBombError as error:
        raise InputError(f"the image is too large: {error}") from error
    except OSError as error:
        raise InputError(f"its {len(content)} bytes are not an image in a known format") from error
    image = None if is_cut_short else cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    if image is None:
        raise InputError("the image is truncated or corrupt")
    return image


def read_image(path: Path) -> Image:
    try:
        return decode_image(path.read_bytes())
    except (InputError, OSError) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def find_files(paths: Sequence[Path], suffixes: frozenset[str]) -> list[Path]:
    """The files among and below `paths`, with frame2 before frame10. Hidden files are skipped."""

    def natural(file: Path) -> list[str]:
        return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(file))]

    found = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist")
        files = sorted(_walk(path, set()), key=natural) if path.is_dir() else [path]
        if not (usable := [file for file in files if file.suffix.lower() in suffixes and file.is_file()]):
            raise InputError(f"{path} has nothing to read; known suffixes are {' '.join(sorted(suffixes))}")
        found += usable
    return found


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Unlike rglob it follows links, of which data sets are often made. No folder is read twice."""
    seen.add(folder.resolve())
    for each in sorted(folder.glob("[!.]*")):
        if not each.is_dir():
            yield each
        elif each.resolve() not in seen:
            yield from _walk(each, seen)


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def is_bag(path: Path) -> bool:
    """A bag's file, or a folder that has one, compressed or not, at its top."""
    files = path.iterdir() if path.is_dir() else [path]
    return any(Path(file.name.lower().removesuffix(".zstd")).suffix in BAG_SUFFIXES for file in files)


@dataclass(frozen=True)
class Video:
    path: Path
    length: int  # as the container states it, which may be an estimate
    rate: float

    @classmethod
    def open(cls, path: Path) -> "Video":
        capture = cv2.VideoCapture(str(path))
        length, rate = capture.get(cv2.CAP_PROP_FRAME_COUNT), capture.get(cv2.CAP_PROP_FPS)
        if not capture.grab():
            raise InputError(f"cannot read {path}: it is missing, corrupt or not a video")
        return cls(path, max(int(length), 1), rate if rate > 0 else 30.0)

    def frames(self, start: int = 0) -> Iterator[Image]:
        capture = cv2.VideoCapture(str(self.path))
        if start:
            capture.set(cv2.CAP_PROP_POS_FRAMES, start)
        while (frame := capture.read()[1]) is not None:
            yield frame


def sample_images(paths: Sequence[Path], count: int) -> Iterator[Image]:
    """Up to `count` images, spread evenly over the files and through each video."""
    files = find_files(paths, IMAGE_SUFFIXES | VIDEO_SUFFIXES)
    files = [files[index * len(files) // count] for index in range(count)] if len(files) > count else files
    for file in files:
        if not is_video(file):
            yield read_image(file)
            continue
        video = Video.open(file)
        for start in np.unique(np.linspace(0, video.length, count // len(files), endpoint=False, dtype=int)):
            yield from islice(video.frames(int(start)), 1)
