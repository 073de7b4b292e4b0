"""The pictures to label: photos, or the frames of a video or bag."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2

from instseg_ros.core.errors import InputError
from instseg_ros.core.images import Image
from instseg_ros.io.bags import Bag
from instseg_ros.io.frames import IMAGE_SUFFIXES, Video, find_files, is_bag, is_video, read_image
from instseg_ros.io.sensors import is_depth, to_bgr

from ..data.labelled import Complain


class Picture(NamedTuple):
    name: str  # of its image file, below the output folder
    bgr: Image
    file: Path | None = None  # that already holds it
    sequence: str = ""  # pictures of one sequence follow each other in time
    number: int = 0  # in its sequence

    def content(self) -> bytes:
        return self.file.read_bytes() if self.file else cv2.imencode(Path(self.name).suffix, self.bgr)[1].tobytes()


Pictures = Callable[[Complain], Iterator[Picture]]  # each call starts from the first


def open_pictures(source: Path, topics: Sequence[str], output: Path) -> Pictures:
    if source.exists() and is_bag(source):
        bag = Bag(source)
        chosen = bag.choose_topics(topics)
        return lambda complain: _recorded(bag, chosen, source.resolve().stem, complain)
    if topics:
        raise InputError(f"--topic is for bags, and {source} is not one")
    if is_video(source):
        video = Video.open(source)
        return lambda _: (
            Picture(f"{source.stem}_{number:06}.jpg", bgr, number=number) for number, bgr in enumerate(video.frames())
        )
    files = input_files(source, IMAGE_SUFFIXES, output)
    if twins := [stem for stem, uses in Counter(file.with_suffix("") for file in files).items() if uses > 1]:
        raise InputError(f"two images are named {twins[0]}, and would share one labelme file; rename one")
    return lambda complain: _photos(files, root_of(source), complain)


def root_of(source: Path) -> Path:
    return source if source.is_dir() else source.parent


def input_files(source: Path, suffixes: frozenset[str], output: Path) -> list[Path]:
    """An output folder inside the input holds earlier drafts, which are not input."""
    files, drafts, root = find_files([source], suffixes), output.resolve(), root_of(source).resolve()
    if drafts == root or not drafts.is_relative_to(root):
        return files
    return [file for file in files if not file.parent.resolve().is_relative_to(drafts)]


def _photos(files: list[Path], root: Path, complain: Complain) -> Iterator[Picture]:
    numbers: Counter[Path] = Counter()
    for file in files:
        try:
            yield Picture(
                file.relative_to(root).as_posix(), read_image(file), file, str(file.parent), numbers[file.parent]
            )
        except InputError as error:
            complain(str(error))
        numbers[file.parent] += 1


def _recorded(bag: Bag, topics: list[str], stem: str, complain: Complain) -> Iterator[Picture]:
    numbers: Counter[str] = Counter()
    for recorded in bag.read(topics):
        topic, number = recorded.topic, numbers[recorded.topic]
        numbers[topic] += 1
        try:
            if not is_depth(message := recorded.message()):
                camera = re.sub(r"\W", "_", topic.strip("/"))  # a topic's name must not choose a folder
                yield Picture(f"{stem}_{camera}_{number:06}.jpg", to_bgr(message), None, topic, number)
        except InputError as error:
            complain(f"cannot read {topic} at {recorded.nanoseconds / 1e9:.3f} s: {error}")
