"""Writing images, videos and JSON so that a reader never sees half a file."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2

from instseg_ros.core.errors import InputError
from instseg_ros.core.files import atomic_path, write_atomically
from instseg_ros.core.images import Image


def write_image(path: Path, image: Image) -> None:
    write_atomically(path, cv2.imencode(path.suffix, image)[1].tobytes())


def write_json(path: Path, content: object) -> None:
    write_atomically(path, f"{json.dumps(content, indent=1)}\n".encode())


@contextmanager
def json_list_writer(path: Path) -> Iterator[Callable[[object], None]]:
    """Write a list item by item, so that memory does not grow with its length."""
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8") as file:
        separator = ""

        def append(item: object) -> None:
            nonlocal separator
            file.write(f"{separator}\n{json.dumps(item)}")
            separator = ","

        file.write("[")
        yield append
        file.write("\n]\n")


@contextmanager
def video_writer(path: Path, rate: float, size: tuple[int, int]) -> Iterator[Callable[[Image], None]]:
    """Write an MP4 of `size` (height, width). Frames of another size are stretched to it."""
    with atomic_path(path) as partial:
        writer = cv2.VideoWriter(str(partial), cv2.VideoWriter.fourcc(*"mp4v"), rate, size[::-1])
        if not writer.isOpened():
            raise InputError(f"cannot write a {size[1]}x{size[0]} video to {path}")

        def append(frame: Image) -> None:
            writer.write(frame if frame.shape[:2] == size else cv2.resize(frame, size[::-1]))

        try:
            yield append
        finally:
            writer.release()
