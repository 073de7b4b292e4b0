"""From an ONNX file to the family that can decode its outputs."""

import re
from pathlib import Path

from onnx import ModelProto, TensorProto
from pydantic import ValidationError

from instseg_ros.backends.onnx_stage import output_shapes
from instseg_ros.core.errors import ModelError, describe_invalid
from instseg_ros.core.framing import Size

from .classes import coco_ids
from .graph import describe, dimensions, inputs, metadata, with_size
from .model import Fields, ImportedModel
from .reading import read_onnx
from .rf_detr import RfDetrSeg
from .yolo import STRIDE, YoloSeg

_FAMILIES: tuple[type[ImportedModel], ...] = (YoloSeg, RfDetrSeg)
_USUAL_SIDE = 640


def load_onnx(path: Path, given: Fields) -> ImportedModel:
    """`given` holds the fields of the user's YAML file, if there is one."""
    file = read_onnx(path)
    if not _takes_an_image(file):
        raise _unknown(path, file)
    try:
        size = _input_size(file, given)
        shapes = output_shapes(with_size(file, size))
        for family in _FAMILIES:
            if outputs := {name: shapes[name] for name in family.recognise(shapes, size)}:
                fields = family.describe(metadata(file), list(outputs.values()), given)
                config = family.config_class.model_validate(fields | {"input_size": max(size)})
                config = config.model_copy(update={"category_ids": config.category_ids or coco_ids(config.class_names)})
                return family(config, file, size, outputs)
    except ValidationError as error:
        raise ModelError(f"{path}: {describe_invalid(error)}") from error
    except ValueError as error:
        raise ModelError(f"{path}: {error}") from error
    raise _unknown(path, file)


def _takes_an_image(file: ModelProto) -> bool:
    taken = inputs(file)
    return (
        len(taken) == 1
        and taken[0].type.tensor_type.elem_type in (TensorProto.FLOAT, TensorProto.FLOAT16)
        and len(shape := dimensions(taken[0])) == 4
        and shape[1] == 3
    )


def _input_size(file: ModelProto, given: Fields) -> Size:
    batch, _, height, width = dimensions(inputs(file)[0])
    if batch not in (1, None):
        raise ValueError(f"it takes {batch} images at once; export it with a batch size of 1")
    if height and width:
        if given.get("input_size", max(height, width)) != max(height, width):
            raise ValueError(f"its input is fixed at {width}x{height}, so input_size cannot change it")
        return height, width
    exported = map(int, re.findall(r"\d+", metadata(file).get("imgsz", "")))
    side = given.get("input_size", max(exported, default=_USUAL_SIDE))
    if not isinstance(side, int) or side % STRIDE or not 64 <= side <= 2048:
        raise ValueError(f"input_size must be a multiple of {STRIDE} from 64 to 2048, not {side}")
    return height or side, width or side


def _unknown(path: Path, file: ModelProto) -> ModelError:
    task = metadata(file).get("task", "segment")
    return ModelError(
        f"{path} is not a graph that can be served: it {describe(file)}"
        + ("" if task == "segment" else f", for the task {task[:40]!r}")
        + f". Expected is one float image [1, 3, H, W], giving {'; or '.join(each.expected for each in _FAMILIES)}"
    )
