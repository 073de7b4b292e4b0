"""COCO's panoptic format: a JSON file, and a folder of the same name with a PNG of segment ids for each image."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from instseg_ros.core.errors import InputError
from instseg_ros.io.coco import CocoCategory, CocoImage
from instseg_ros.io.frames import read_image


class SegmentInfo(BaseModel):
    id: int
    category_id: int
    iscrowd: int = 0


class PanopticAnnotation(BaseModel):
    image_id: int | str
    file_name: str
    segments_info: list[SegmentInfo]


class PanopticCategory(CocoCategory):
    isthing: bool = True


class PanopticDataset(BaseModel):
    images: list[CocoImage]
    categories: list[PanopticCategory]
    annotations: list[PanopticAnnotation]


def read_segment_ids(annotations: Path, file_name: str, size: tuple[int, int]) -> NDArray[np.int32]:
    path = annotations.with_suffix("") / file_name
    colours = read_image(path)
    if colours.shape[:2] != size:
        raise InputError(f"the panoptic PNG {path} has another size than its image")
    return colours @ np.array([1 << 16, 1 << 8, 1], np.int32)
