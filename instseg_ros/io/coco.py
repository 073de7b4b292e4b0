"""COCO annotation and result files."""

import json
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any, Generic, TypeVar

import numpy as np
from pycocotools import mask as coco_mask
from pydantic import BaseModel, ValidationError

from instseg_ros.core.errors import InputError, describe_invalid
from instseg_ros.core.images import Image
from instseg_ros.core.instances import Instances, MaskCrop
from instseg_ros.io.frames import IMAGE_SUFFIXES, find_files, read_image

Dataset = TypeVar("Dataset", bound=BaseModel)
Annotation = TypeVar("Annotation", bound="CocoBox")


class CocoImage(BaseModel):
    id: int | str
    file_name: str
    height: int
    width: int


class CocoCategory(BaseModel):
    id: int
    name: str


class CocoBox(BaseModel):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    iscrowd: int = 0


class CocoAnnotation(CocoBox):
    segmentation: list[list[float]] | dict[str, Any]


class CocoFile(BaseModel, Generic[Annotation]):
    images: list[CocoImage]
    categories: list[CocoCategory]
    annotations: list[Annotation]

    def check_ids(self, source: Path) -> None:
        images, categories = {str(each.id) for each in self.images}, {each.id for each in self.categories}
        if len(images) < len(self.images):
            raise InputError(f"{source} gives two images the same id")
        for number, annotation in enumerate(self.annotations, 1):
            if str(annotation.image_id) not in images or annotation.category_id not in categories:
                raise InputError(f"annotation {number} of {source} names an image or category that is not listed")


CocoDataset = CocoFile[CocoAnnotation]


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def parse_dataset(kind: type[Dataset], content: Any, path: Path) -> Dataset:
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        raise InputError(f"{path} is not a COCO instances or panoptic file: {describe_invalid(error)}") from error


def read_dataset(path: Path) -> CocoDataset:
    return parse_dataset(CocoDataset, read_json(path), path)


class ImageFolder:
    """Finds images by names that were stored on other machines."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def find(self, file_name: str) -> Path:
        stored = PureWindowsPath(file_name.strip())
        for path in (self._folder / stored.as_posix(), self._folder / stored.name):
            if path.is_file():
                return path
        # Cityscapes' converter names each image after its label file, and leaves out the city's folder.
        found = self._by_name.get(stored.name.replace("_gtFine_", "_").casefold(), [])
        if len(found) > 1:
            raise InputError(f"image {file_name!r} could be {found[0]} or {found[1]}")
        if not found:
            raise InputError(f"image {file_name!r} is not in {self._folder}; give its folder with --images")
        return found[0]

    def read(self, image: CocoImage) -> Image:
        bgr = read_image(path := self.find(image.file_name))
        if bgr.shape[:2] != (image.height, image.width):
            raise InputError(
                f"{path} is {bgr.shape[1]}x{bgr.shape[0]}, but is annotated as {image.width}x{image.height}"
            )
        return bgr

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        index: dict[str, list[Path]] = {}
        with suppress(InputError):
            for path in find_files([self._folder], IMAGE_SUFFIXES):
                index.setdefault(path.name.casefold(), []).append(path)
        return index


def to_rle(segmentation: Any, image_size: tuple[int, int]) -> dict[str, Any]:
    """Polygons, or run lengths as a list or a string, in pycocotools' own form."""
    try:
        if isinstance(segmentation, list):
            polygons = [each for each in segmentation if len(each) >= 6 and np.abs(each).max() < 1e6]
            return coco_mask.merge(coco_mask.frPyObjects(polygons, *image_size))
        if tuple(segmentation["size"]) == image_size:
            is_list = isinstance(segmentation["counts"], list)
            return coco_mask.frPyObjects(segmentation, *image_size) if is_list else dict(segmentation)
    except Exception as error:  # pycocotools raises the base class for a bad shape
        raise InputError("it has no usable mask") from error
    raise InputError(f"its mask has the size {segmentation['size']}, and its image {list(image_size)}")


def decode_segmentation(segmentation: Any, image_size: tuple[int, int]) -> MaskCrop:
    rle = to_rle(segmentation, image_size)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # pycocotools' own, under NumPy 2
        return MaskCrop.around(coco_mask.decode(rle))


def encode_rle(crop: MaskCrop, image_size: tuple[int, int]) -> dict[str, Any]:
    """COCO's run lengths, which go down the columns, without building the full-size mask."""
    height, width = image_size
    column, row = np.nonzero(np.diff(crop.pixels().T, axis=1, prepend=False, append=False))
    edges, repeats = np.unique((column + crop.x) * height + row + crop.y, return_counts=True)
    # A run that ends one column and starts the next is a single run.
    edges = edges[(repeats == 1) & (edges < height * width)]
    counts = np.diff(edges, prepend=0, append=height * width).tolist()
    packed = coco_mask.frPyObjects({"size": [height, width], "counts": counts}, height, width)
    return {"size": [height, width], "counts": packed["counts"].decode()}


def result_records(
    instances: Instances, image_id: int | str, category_ids: Mapping[int, int]
) -> Iterator[dict[str, Any]]:
    """One COCO result for each instance whose label is in `category_ids`."""
    for row, label in enumerate(instances.labels.tolist()):
        if label in category_ids:
            left, top, right, bottom = instances.boxes[row].tolist()
            yield {
                "image_id": image_id,
                "category_id": category_ids[label],
                "category_name": instances.names[row],
                "score": round(float(instances.scores[row]), 5),
                "bbox": [round(value, 2) for value in (left, top, right - left, bottom - top)],
                "segmentation": encode_rle(instances.crops[row], instances.image_size),
            } | ({} if instances.track_ids is None else {"track_id": int(instances.track_ids[row])})
