"""COCO annotation and result files."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask
from pydantic import BaseModel, ValidationError

from instseg_ros.core.errors import InputError, describe_invalid
from instseg_ros.core.instances import Instances, MaskCrop


class CocoImage(BaseModel):
    id: int | str
    file_name: str
    height: int
    width: int


class CocoCategory(BaseModel):
    id: int
    name: str


class CocoAnnotation(BaseModel):
    image_id: int | str
    category_id: int
    segmentation: list[list[float]] | dict[str, Any]
    bbox: tuple[float, float, float, float]
    area: float | None = None
    iscrowd: int = 0


class CocoDataset(BaseModel):
    images: list[CocoImage]
    categories: list[CocoCategory]
    annotations: list[CocoAnnotation]


def read_dataset(path: Path) -> CocoDataset:
    try:
        return CocoDataset.model_validate(json.loads(path.read_bytes()))
    except ValidationError as error:
        raise InputError(f"{path} is not a COCO instances file: {describe_invalid(error)}") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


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
            }
