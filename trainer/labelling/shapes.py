"""labelme shapes from models' masks."""

import logging
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np

from instseg_ros.core.errors import InputError
from instseg_ros.core.images import Image
from instseg_ros.core.instances import MaskCrop
from instseg_ros.pipeline.tracker import Tracker

from ..data.labelme import MODEL_LABELLED, Shape, object_rectangle
from .detr import Detection
from .polygons import to_polygons

_log = logging.getLogger("instseg_ros.trainer")


def rectangle_of(detection: Detection) -> Shape:
    corners = np.reshape(detection.box, (2, 2)).round(1).tolist()
    note = f"{MODEL_LABELLED}, score {detection.score:.2f}"
    return new_shape(detection.name, note) | {"shape_type": "rectangle", "points": corners}


def new_shape(label: str, description: str = MODEL_LABELLED, group_id: int | None = None) -> Shape:
    return {"label": label, "group_id": group_id, "description": description, "flags": {}}


def polygon_shapes(mask: MaskCrop, like: Shape) -> list[Shape]:
    return [like | {"shape_type": "polygon", "points": each.tolist()} for each in to_polygons(mask)]


def outline_rectangles(shapes: list[Any], bgr: Image, tracker: Tracker, name: str) -> Iterator[Shape]:
    """Each object's rectangle becomes the polygons of what fills it. Other shapes stay as they are."""
    taken = {str(shape.get("group_id")) for shape in shapes if isinstance(shape, dict)}
    free_groups = (number for number in count(1) if str(number) not in taken)
    for shape in shapes:
        if (box := object_rectangle(shape)) is None:
            yield shape
            continue
        try:
            if not (pieces := polygon_shapes(MaskCrop.around(tracker.mask_in_box(bgr, box)), shape)):
                raise InputError("its mask is too thin to outline")
        except InputError as error:
            _log.warning("%s: %r stays a rectangle: %s", name, shape["label"], error)
            yield shape
            continue
        note, group = str(shape.get("description") or ""), shape.get("group_id")
        changes = {
            "description": note if MODEL_LABELLED in note else f"{note} {MODEL_LABELLED}".strip(),
            "group_id": next(free_groups) if group is None and len(pieces) > 1 else group,
        }
        yield from (piece | changes for piece in pieces)
