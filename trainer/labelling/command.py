"""`instseg label`."""

import hashlib
import logging
import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import Field
from tqdm import tqdm

from instseg_ros.core.errors import InputError
from instseg_ros.core.settings import (
    BackendChoice,
    ModelChoice,
    Names,
    Seeding,
    Tracking,
    add_options,
    find_classes,
    part,
    read_options,
)
from instseg_ros.io.frames import IMAGE_SUFFIXES
from instseg_ros.pipeline.tracker import Tracker

from ..data.labelme import MODEL_LABELLED, Labelme, object_rectangle, parse_labelme, read_labelme, to_regions
from .carrying import carry, find_frame
from .detr import Detr, coco_classes
from .drafts import Drafts
from .pictures import Picture, Pictures, input_files, open_pictures, root_of
from .shapes import outline_rectangles, rectangle_of

_log = logging.getLogger("instseg_ros.trainer")
_JSON = frozenset({".json"})
_MAX_OBJECTS = 64


class Labelling(Seeding, BackendChoice, ModelChoice):
    model: str = Field("sam2", description="The tracker that draws the masks: sam2, sam2_512, frtm or a file.")
    boxes: Literal["auto", "rectangles", "detector", "none"] = Field(
        "auto",
        description="What to outline: rectangles (in INPUT's labelme files), detector (COCO classes), none (only save "
        "the pictures) or auto, which is rectangles if there are any and otherwise detector.",
    )
    classes: Names = Field((), description="The detector's classes to keep, comma-separated. Empty keeps all.")
    score_threshold: float = Field(0.8, ge=0, le=1, description="The detector's boxes must score above this.")
    every: int = Field(1, ge=1, description="Write one picture in this many.")
    patience: int = Tracking.model_fields["patience"]  # type: ignore[assignment]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", type=Path, help="An image, a folder of images, a video or a bag.")
    parser.add_argument("--output", type=Path, required=True, help="The folder for the pictures and their drafts.")
    parser.add_argument("--seed", type=Path, metavar="JSON", help="One frame's labelme file, to carry to the others.")
    parser.add_argument("--topic", nargs="+", default=[], help="A bag's image topics. Default: all but depth.")
    add_options(parser, Labelling)


def run(arguments: Namespace) -> None:
    settings, source, output = Labelling(**read_options(arguments, Labelling)), arguments.input, arguments.output
    if arguments.seed and settings.boxes != "auto":
        raise InputError("--seed gives the objects, so leave out --boxes")
    drawn = _labelme_files(source, output) if not arguments.seed and settings.boxes in ("auto", "rectangles") else []
    if settings.boxes == "rectangles" and not drawn:
        raise InputError(f"{source} has no labelme file with a rectangle")
    if settings.classes and (drawn or arguments.seed or settings.boxes == "none"):
        raise InputError("--classes chooses among the detector's classes; add --boxes detector, or leave it out")
    if drawn and output.resolve() == root_of(source).resolve():
        raise InputError(
            f"masks would overwrite the rectangles in {source}. Give another --output, or --boxes detector to draft "
            "the pictures that have no file"
        )
    job = _Job(settings, Drafts(output))
    if drawn:
        job.outline(drawn, root_of(source))
    elif arguments.seed:
        job.carry(open_pictures(source, arguments.topic, output), arguments.seed)
    elif settings.boxes == "none":
        job.save(open_pictures(source, arguments.topic, output))
    else:
        job.detect(open_pictures(source, arguments.topic, output))
    job.report(output)


def _labelme_files(source: Path, output: Path) -> list[Path]:
    """All of the input's, if a person drew a rectangle in any."""
    files: list[Path] = []
    with suppress(InputError):
        is_photo = source.is_file() and source.suffix.lower() in IMAGE_SUFFIXES
        files = input_files(source.with_suffix(".json") if is_photo else source, _JSON, output)
    faults = []
    for path in files:
        try:
            shapes = parse_labelme(path).shapes or []
        except (ValueError, OSError) as error:
            faults.append(f"{path} was not searched for rectangles: {error}")
            continue
        if any(object_rectangle(each) and MODEL_LABELLED not in str(each.get("description")) for each in shapes):
            return files
    for fault in faults:
        _log.warning("%s", fault)
    return []


class _Job:
    """Models load on first use, so a run with nothing left to do is quick."""

    def __init__(self, settings: Labelling, drafts: Drafts) -> None:
        self._settings, self._drafts, self._unreadable = settings, drafts, 0

    def save(self, pictures: Pictures) -> None:
        for picture in self._chosen(pictures):
            self._drafts.write_image(picture)

    def detect(self, pictures: Pictures) -> None:
        known, load_detr = coco_classes(), cache(Detr)
        wanted = find_classes(self._settings.classes, list(known))
        classes = {name: known[name] for label, name in enumerate(known) if label in wanted or not wanted}
        recipe = self._recipe(classes, self._settings.score_threshold)
        _log.info("drafting the COCO classes from DETR's boxes")
        for picture in self._chosen(pictures):
            if self._drafts.wants(picture, recipe):
                found = load_detr().detect(picture.bgr, classes, self._settings.score_threshold)
                self._drafts.write(picture, self._outlined(list(map(rectangle_of, found)), picture), recipe)

    def outline(self, files: list[Path], root: Path) -> None:
        _log.info("drafting from the rectangles in %d labelme files; pictures with no file are left out", len(files))
        for path in tqdm(files[:: self._settings.every], "labelling", unit="file", disable=None):
            try:
                drawn = read_labelme(path)
            except InputError as error:
                self._complain(str(error))
                continue
            file, recipe = drawn.image_file(), self._recipe(drawn.shapes, drawn.flags)
            name = path.relative_to(root).with_suffix(file.suffix if file else ".png").as_posix()
            if self._drafts.wants(picture := Picture(name, drawn.image, file), recipe):
                self._write_drawn(picture, drawn, self._outlined(drawn.shapes, picture), recipe)

    def carry(self, pictures: Pictures, seed: Path) -> None:
        drawn = read_labelme(seed)
        if (start := find_frame(pictures, drawn.image, self._complain)) is None:
            raise InputError(f"the picture that {seed} labels is not among the input's frames")
        shapes = self._outlined(drawn.shapes, start)
        objects = [each for each in to_regions(seed, shapes, drawn.image.shape[:2], _log.warning) if not each.crowd]
        if not 0 < len(objects) <= _MAX_OBJECTS:
            raise InputError(f"{seed} has {len(objects)} objects, where 1 to {_MAX_OBJECTS} can be carried")
        _log.info("carrying %d objects from %s", len(objects), start.name)
        self._write_drawn(start, drawn, shapes)
        frames = tqdm(carry(pictures, start, objects, self._tracker), "tracking", unit="frame", disable=None)
        for picture, shapes in frames:
            if picture.number % self._settings.every == 0:
                self._drafts.write(picture, shapes)

    def report(self, output: Path) -> None:
        drafts = self._drafts
        labels = ", ".join(f"{count} {name!r}" for name, count in drafts.objects.most_common(8)) or "no objects"
        if self._settings.boxes == "none":
            print(f"saved {drafts.new_images} pictures to {output}")
        elif drafts.written:
            print(f"wrote {drafts.written} drafts to {output}, with {labels}")
        if drafts.up_to_date:
            print(f"{drafts.up_to_date} earlier drafts were up to date")
        if drafts.kept:
            print(f"kept {drafts.kept} files that a person has worked on")
        print(f"Label or correct them with: labelme {shlex.quote(str(output))}")
        if self._unreadable:
            raise InputError(f"{self._unreadable} of the inputs could not be read; the rest are done")

    @cached_property
    def _tracker(self) -> Tracker:
        choice = part(self._settings, ModelChoice, BackendChoice, Seeding)
        return Tracker(**choice, max_objects=_MAX_OBJECTS, patience=self._settings.patience)

    def _write_drawn(self, picture: Picture, drawn: Labelme, shapes: list[Any], recipe: str = "") -> None:
        mark = {} if shapes == drawn.shapes else {MODEL_LABELLED: True}
        self._drafts.write(picture, shapes, recipe, drawn.flags | mark)

    def _outlined(self, shapes: list[Any], picture: Picture) -> list[Any]:
        if not any(map(object_rectangle, shapes)):
            return shapes
        return list(outline_rectangles(shapes, picture.bgr, self._tracker, picture.name))

    def _chosen(self, pictures: Pictures) -> Iterator[Picture]:
        chosen = (each for each in pictures(self._complain) if each.number % self._settings.every == 0)
        yield from tqdm(chosen, "labelling", unit="picture", disable=None)

    def _recipe(self, *given: object) -> str:
        """Changes with whatever would change a picture's draft."""
        models = part(self._settings, ModelChoice, Seeding)
        return hashlib.sha256(repr((models, given)).encode()).hexdigest()[:16]

    def _complain(self, message: str) -> None:
        self._unreadable += 1
        _log.warning("%s", message)
