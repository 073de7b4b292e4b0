"""Class names for files that have them, and for files that have none."""

import logging
from collections.abc import Sequence

from instseg_ros.core.config import read_model_file

_log = logging.getLogger(__name__)
HOW_TO_NAME = "give as `model` a YAML file with the lines `weights: FILE.onnx` and `class_names: [first, second, ...]`"


def coco_classes() -> dict[int, str]:
    """By category id."""
    fields = read_model_file("yolact_base")
    return dict(zip(fields["category_ids"], fields["class_names"], strict=True))


def coco_ids(names: Sequence[str]) -> tuple[int, ...] | None:
    """COCO's category ids, if these are its classes."""
    classes = coco_classes()
    return tuple(classes) if list(names) == list(classes.values()) else None


def numbered_classes(count: int) -> list[str]:
    _log.warning(
        "the ONNX file has no class names, so its %d classes are numbered; to name them, %s", count, HOW_TO_NAME
    )
    return [f"class_{label}" for label in range(count)]
