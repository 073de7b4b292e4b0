"""Folders of labelme files."""

import base64
import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import cv2
import numpy as np
import PIL.Image
import PIL.ImageDraw
from pydantic import BaseModel, FiniteFloat, ValidationError

from instseg_ros.core.errors import InputError, describe_invalid
from instseg_ros.core.images import Image
from instseg_ros.core.instances import MaskCrop
from instseg_ros.io.frames import IMAGE_SUFFIXES, decode_image, find_files, read_image

from .labelled import Complain, Labelled, Region, Source, clean_name, decode_as_labelled

IGNORED = "__ignore__"  # labelme's name for an area that is neither object nor background
MODEL_LABELLED = "model-labelled"  # a draft's flag, and the description of each shape that a model drew
SAME_PICTURE = 8  # mean difference out of 255; labelme embeds a recompressed copy
_BACKGROUND = "_background_"
_SEAL = "instsegDraft"
_MIN_PIXELS = 4

Shape = dict[str, Any]


class _Shape(BaseModel, coerce_numbers_to_str=True):
    label: str
    points: list[tuple[FiniteFloat, FiniteFloat]]
    shape_type: str | None = None
    group_id: str | None = None
    mask: str | None = None

    @property
    def kind(self) -> str:
        return (self.shape_type or "polygon").strip().lower()


class _File(BaseModel):
    shapes: list[Any] | None
    imagePath: str | None = None
    imageData: str | None = None
    imageHeight: int | None = None
    imageWidth: int | None = None
    flags: Any = None
    is_draft: bool = False


class Labelme(NamedTuple):
    path: Path
    shapes: list[Any]  # as they were saved
    flags: dict[str, bool]
    image: Image
    stored_path: str
    is_unchecked: bool  # a model labelled it, and nobody has saved it since

    def image_file(self) -> Path | None:
        """A file that holds the image as it was labelled."""
        with suppress(InputError):
            found = _find_image(self.stored_path, self.path)
            if difference(read_image(found), self.image) < SAME_PICTURE:
                return found
        return None


def labelme_source(folder: Path) -> Source:
    return Source(partial(_read, folder))


def _read(folder: Path, complain: Complain) -> Iterator[Labelled]:
    unchecked = 0
    for path in find_files([folder], frozenset({".json"})):
        try:
            file = read_labelme(path)
        except InputError as error:
            complain(str(error))
            continue
        unchecked += file.is_unchecked
        regions = to_regions(path, file.shapes, file.image.shape[:2], complain)
        name = clean_name(path.relative_to(folder).with_suffix("").as_posix())
        yield Labelled(name, file.image, regions, find_file=file.image_file)
    if unchecked:
        complain(f"{folder}: {unchecked} files are {MODEL_LABELLED} drafts that nobody has corrected; they are used")


def read_labelme(path: Path) -> Labelme:
    try:
        file = parse_labelme(path)
        image = _image(file, path)
    except (ValueError, OSError) as error:
        raise InputError(f"{path}: left out: {error}") from error
    flags = file.flags if isinstance(file.flags, dict) else {}
    return Labelme(
        path, file.shapes or [], flags, image, file.imagePath or "", file.is_draft and MODEL_LABELLED in flags
    )


def seal_draft(content: dict[str, Any], recipe: str) -> dict[str, Any]:
    """Add a digest of everything else, which any later change breaks. `recipe` stands for how it was made."""
    rest = {name: value for name, value in content.items() if name != _SEAL}
    digest = hashlib.sha256(json.dumps(rest, sort_keys=True).encode()).hexdigest()
    return rest | {_SEAL: {"recipe": recipe, "sha256": digest}}


def draft_recipe(content: Any) -> str | None:
    """None unless the content is just as it was sealed."""
    with suppress(KeyError, TypeError):
        if seal_draft(content, recipe := content[_SEAL]["recipe"]) == content:
            return str(recipe)
    return None


def difference(first: Image, second: Image) -> float:
    return cv2.norm(first, second, cv2.NORM_L1) / first.size if first.shape == second.shape else np.inf


def object_rectangle(fields: Any) -> list[float] | None:
    """The box of a shape that is a rectangle around an object."""
    with suppress(ValidationError):
        shape = _Shape.model_validate(fields)
        if shape.kind == "rectangle" and shape.points and clean_name(shape.label) not in ("", IGNORED, _BACKGROUND):
            return [*np.min(shape.points, 0).tolist(), *np.max(shape.points, 0).tolist()]
    return None


def parse_labelme(path: Path) -> _File:
    try:
        content = json.loads(path.read_bytes())
        return _File.model_validate(content).model_copy(update={"is_draft": draft_recipe(content) is not None})
    except ValidationError as error:
        raise InputError(f"it is not a labelme file ({describe_invalid(error)})") from error
    except UnicodeDecodeError as error:
        raise InputError("it is not UTF-8; open and save it with a current labelme") from error
    except ValueError as error:
        raise InputError(f"it is not valid JSON ({error})") from error


def _image(file: _File, path: Path) -> Image:
    size = (file.imageHeight, file.imageWidth) if file.imageHeight and file.imageWidth else None
    if file.imageData:  # labelme embeds the pixels as it showed them
        return decode_as_labelled(base64.b64decode(file.imageData), size, upright=False)
    return decode_as_labelled(_find_image(file.imagePath or "", path).read_bytes(), size, upright=True)


def _find_image(stored: str, path: Path) -> Path:
    """Where the file says, or else beside it: by the stored name, and then by its own."""
    stated = PureWindowsPath(stored.strip())
    for candidate in (path.parent / stated.as_posix(), path.parent / stated.name):
        if candidate.is_file():
            return candidate
    beside = [each for each in path.parent.iterdir() if each.suffix.lower() in IMAGE_SUFFIXES]
    for stem in (stated.stem, path.stem):
        if found := [each for each in beside if clean_name(each.stem).casefold() == clean_name(stem).casefold()]:
            if len(found) > 1:
                raise InputError(f"its image could be {found[0].name} or {found[1].name}")
            return found[0]
    raise InputError(f"it embeds no image, and {stored!r} is not beside it")


def to_regions(path: Path, shapes: list[Any], size: tuple[int, ...], complain: Complain) -> list[Region]:
    parts: defaultdict[tuple[str, str | int], list[MaskCrop]] = defaultdict(list)
    for number, fields in enumerate(shapes, 1):
        try:
            shape = _Shape.model_validate(fields)
        except ValidationError as error:
            complain(f"{path}: shape {number} left out: {describe_invalid(error)}")
            continue
        name = clean_name(shape.label)
        try:
            if not name:
                raise InputError("it has no label")
            if name != _BACKGROUND:
                crop = _draw(shape, size)
                parts[name, shape.group_id or number].append(crop)
        except ValueError as error:
            complain(f"{path}: shape {number} ({name!r}) left out: {error}")
    return [Region(name, _union(crops, size), name == IGNORED) for (name, _), crops in parts.items()]


def _union(crops: list[MaskCrop], size: tuple[int, ...]) -> MaskCrop:
    if len(crops) == 1:
        return crops[0]
    canvas = np.zeros(size, np.bool_)
    for crop in crops:
        canvas[crop.window] |= crop.pixels()
    return MaskCrop.around(canvas)


def _draw(shape: _Shape, size: tuple[int, ...]) -> MaskCrop:
    """With PIL, as labelme's own exporters do, on a canvas no larger than the shape."""
    kind, points = shape.kind, np.array(shape.points).reshape(-1, 2)
    if kind not in ("polygon", "oriented_rectangle", "rotation", "rectangle", "circle", "mask"):
        raise InputError(f"a {kind} has no area")
    is_polygon = kind not in ("rectangle", "circle", "mask")
    if len(points) < 2 + is_polygon or np.abs(points).max() > 1e6:
        raise InputError(f"its {len(points)} points make no {kind}")
    if kind == "circle":
        points = points[0] + np.linalg.norm(points[1] - points[0]) * np.array([[-1], [1]])
    low, high = points.min(0), points.max(0)
    if (cv2.contourArea(cv2.convexHull(points.astype(np.float32))) if is_polygon else (high - low).prod()) < 1:
        raise InputError("it has no area")
    origin, end = (np.clip(corner, 0, size[::-1]).astype(int) for corner in (low, high + 2))
    canvas = PIL.Image.new("1", tuple((end - origin).tolist()))
    pen, corners = PIL.ImageDraw.Draw(canvas), np.concatenate((low - origin, high - origin)).tolist()
    if is_polygon:
        pen.polygon((points - origin).ravel().tolist(), fill=1, outline=1)
    elif kind == "mask":
        pixels = decode_image(base64.b64decode(shape.mask or ""), cv2.IMREAD_GRAYSCALE)
        canvas.paste(PIL.Image.fromarray(pixels > 0), tuple((low.astype(int) - origin).tolist()))
    else:
        (pen.ellipse if kind == "circle" else pen.rectangle)(corners, fill=1, outline=1)
    crop = MaskCrop.around(np.array(canvas), *origin.tolist())
    if crop.area < _MIN_PIXELS:
        raise InputError(f"it covers {crop.area} pixels of the image")
    return crop
