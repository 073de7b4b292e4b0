"""COCO's JSON and its relatives: instances, panoptic (Cityscapes' too) and YouTube-VIS."""

import codecs
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ijson
from pydantic import ValidationError

from instseg_ros.core.errors import InputError, describe_invalid
from instseg_ros.core.instances import MaskCrop
from instseg_ros.io.coco import CocoCategory, CocoImage, ImageFolder, decode_segmentation
from instseg_ros.io.panoptic import read_segment_ids

from .labelled import Complain, Labelled, Region, Source, clean_name, decode_as_labelled

Record = dict[str, Any]
Names = dict[int, tuple[str, bool]]  # by category: its name, and whether it is stuff


def coco_source(path: Path, images: Path | None) -> Source:
    try:
        listed = [(CocoCategory.model_validate(each), each.get("isthing", 1)) for each in _items(path, "categories")]
    except ValidationError as error:
        raise InputError(f"{path} has a faulty category: {describe_invalid(error)}") from error
    if not listed:
        raise InputError(f"{path} is not a COCO file: it lists no categories. For labelme files, give their folder")
    names = {category.id: (clean_name(category.name), not is_thing) for category, is_thing in listed}
    things = {name: number for number, (name, is_stuff) in names.items() if name and not is_stuff}
    folder = ImageFolder(images or _guess_images(path))
    return Source(partial(_read, path, folder, names), things)


def _items(path: Path, key: str) -> Iterator[Record]:
    return _values(path, f"{key}.item")


def _values(path: Path, prefix: str) -> Iterator[Any]:
    """Streamed, so that memory does not grow with the file."""
    with path.open("rb") as file:
        # Only `read` recodes, and ijson would prefer `readinto`.
        text = SimpleNamespace(read=codecs.EncodedFile(file, "utf-8", json.detect_encoding(file.peek(4)[:4])).read)
        try:
            yield from (each for each in ijson.items(text, prefix, use_float=True) if each)
        except (ijson.JSONError, UnicodeError) as error:
            raise InputError(f"{path} is not valid JSON: {' '.join(str(error).split())[:120]}") from error


def _guess_images(path: Path) -> Path:
    if stated := next(_values(path, "info.image_folder"), None):  # as `instseg convert` writes it
        return path.parent / str(stated)
    split = path.stem.rpartition("_")[2]
    places = (root / name for name in (split, "JPEGImages", "images") for root in (path.parent, path.parent.parent))
    return next((place for place in places if place.is_dir()), path.parent)


def _read(path: Path, folder: ImageFolder, names: Names, complain: Complain) -> Iterator[Labelled]:
    with closing(sqlite3.connect("")) as index:  # a temporary file
        index.execute("CREATE TABLE annotations (owner, body)")
        try:
            rows = (
                (str(each.get("image_id", each.get("video_id"))), json.dumps(each))
                for each in _items(path, "annotations")
            )
            index.executemany("INSERT INTO annotations VALUES (?, ?)", rows)
        except AttributeError as error:
            raise InputError(f"{path} has an annotation that is not an object") from error
        index.execute("CREATE INDEX by_owner ON annotations (owner)")

        def take(owner: object) -> list[Record]:
            found = index.execute(
                "SELECT body FROM annotations WHERE owner = ? ORDER BY rowid", [str(owner)]
            ).fetchall()
            index.execute("DELETE FROM annotations WHERE owner = ?", [str(owner)])
            return [json.loads(body) for (body,) in found]

        try:
            for entry, annotations, group in _entries(path, take):
                try:
                    content = folder.find(entry.file_name).read_bytes()
                    image = decode_as_labelled(content, (entry.height, entry.width), upright=True)
                    regions = list(_regions(path, entry, annotations, names, complain))
                except (InputError, OSError) as error:
                    complain(f"{entry.file_name}: left out: {error}")
                    continue
                yield Labelled(entry.file_name, image, regions, group)
        except ValidationError as error:
            raise InputError(f"{path} has a faulty image entry: {describe_invalid(error)}") from error
        except (KeyError, IndexError, TypeError) as error:
            raise InputError(f"{path} is not in COCO's format: {error!r}") from error
        for owner, count in index.execute("SELECT owner, count(*) FROM annotations GROUP BY owner"):
            complain(f"{path}: {count} annotations left out: image {owner} is not listed")


def _entries(path: Path, take: Any) -> Iterator[tuple[CocoImage, list[Record], str]]:
    for fields in _items(path, "images"):
        entry = CocoImage.model_validate(fields)
        yield entry, take(entry.id), ""
    for video in _items(path, "videos"):
        tracks = take(video["id"])
        for time, file_name in enumerate(video["file_names"]):
            visible = [
                each | {"segmentation": mask, "track": number}
                for number, each in enumerate(tracks, 1)
                if (mask := each["segmentations"][time])
            ]
            yield CocoImage.model_validate(video | {"file_name": file_name}), visible, f"video {video['id']}"


def _regions(
    path: Path, entry: CocoImage, annotations: list[Record], names: Names, complain: Complain
) -> Iterator[Region]:
    size, ids = (entry.height, entry.width), None
    if annotations and "segments_info" in annotations[0]:
        ids, annotations = read_segment_ids(path, annotations[0]["file_name"], size), annotations[0]["segments_info"]
    for annotation in annotations:
        try:
            if int(annotation["category_id"]) not in names:
                raise InputError(f"category {annotation['category_id']} is not listed")
            name, is_stuff = names[int(annotation["category_id"])]
            if name:
                mask = _mask(annotation, size) if ids is None else MaskCrop.around(ids == annotation["id"])
                if not mask.width:
                    raise InputError("its mask is empty")
                yield Region(
                    name, mask, bool(int(annotation.get("iscrowd") or 0)), annotation.get("track", 0), is_stuff
                )
        except ValueError as error:
            complain(f"{entry.file_name}: annotation {annotation.get('id')} left out: {error}")


def _mask(annotation: Record, size: tuple[int, int]) -> MaskCrop:
    segmentation = annotation.get("segmentation")
    if not segmentation and annotation.get("iscrowd") and annotation.get("bbox"):
        x, y, width, height = annotation["bbox"]
        segmentation = [[x, y, x + width, y, x + width, y + height, x, y + height]]
    return decode_segmentation(segmentation, size)
