"""Telling which format a user's data is in, and reading video data sets as labelled images."""

import json
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from instseg_ros.core.errors import InputError
from instseg_ros.core.instances import MaskCrop
from instseg_ros.io.frames import is_video
from instseg_ros.io.sequences import Sequence, pair_sequences

from .coco import coco_source
from .labelled import Complain, Labelled, Region, Source, clean_name
from .labelme import labelme_source


def open_sources(paths: list[Path], images: Path | None = None) -> Source:
    """Several data sets as one. Classes of the same name are one class."""
    sources = [_open(path, images) for path in paths]
    if len(sources) == 1:
        return sources[0]
    agree = all(source.categories == sources[0].categories for source in sources)
    return Source(
        lambda complain: chain.from_iterable(source.read(complain) for source in sources),
        sources[0].categories if agree else {},
    )


def _open(path: Path, images: Path | None) -> Source:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_file():
        return coco_source(path, images)
    if sequences := find_sequences(path):
        return Source(partial(_read_sequences, sequences, path / "meta.json"))
    return labelme_source(path)


def find_sequences(folder: Path) -> list[Sequence]:
    """DAVIS's and YouTube-VOS's layout, or videos that each have a folder of masks beside them."""
    inside = {each.name.lower(): each for each in folder.iterdir()}
    if "annotations" in inside and "jpegimages" in inside:
        return pair_sequences(inside["annotations"], inside["jpegimages"])
    has_masks = any(is_video(each) and any(each.with_suffix("").glob("*.png")) for each in inside.values())
    return pair_sequences(folder, folder) if has_masks and not any(folder.rglob("*.json")) else []


def _read_sequences(sequences: list[Sequence], meta: Path, complain: Complain) -> Iterator[Labelled]:
    try:
        videos = json.loads(meta.read_bytes())["videos"] if meta.is_file() else {}
        names = {
            (video, int(number)): clean_name(fields.get("category", "object"))
            for video, content in videos.items()
            for number, fields in content["objects"].items()
        }
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{meta} is not YouTube-VOS's list of objects: {error!r}") from error
    for sequence in sequences:
        try:
            for stem, frame, labels in sequence.frames():
                if labels is not None:
                    regions = [
                        Region(
                            names.get((sequence.name, number), "object"),
                            MaskCrop.around(labels == number),
                            track=number,
                        )
                        for number in np.flatnonzero(np.bincount(labels.ravel())).tolist()
                        if number
                    ]
                    yield Labelled(f"{sequence.name}/{stem}", frame, regions, sequence.name)
        except InputError as error:
            complain(f"{sequence.name}: the rest left out: {error}")
