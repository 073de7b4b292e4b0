"""Making a YOLO graph of fixed size take a smaller input, so that it spends no time on padding.

Its layers work at any size. Only its tables of anchors, and the shapes that it reshapes to, hold the old one.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, numpy_helper

from instseg_ros.core.framing import Size

from .graph import constants

_SHAPE_INPUTS = {"Reshape": 1, "Resize": 3}
_STRIDES = (8, 16, 32), (4, 8, 16, 32), (8, 16, 32, 64)  # the usual head, and those with P2 or P6


def _grids(size: Size, strides: tuple[int, ...]) -> list[Size]:
    return [(size[0] // stride, size[1] // stride) for stride in strides]


def _cells(grids: list[Size]) -> list[int]:
    return [rows * columns for rows, columns in grids]


def anchor_counts(size: Size) -> list[int]:
    return [sum(_cells(_grids(size, strides))) for strides in _STRIDES]


def trim(model: ModelProto, old: Size, new: Size) -> None:
    """Rewrite the constants of a graph with the usual head. Shape inference must then confirm that it still fits."""
    before, after = _grids(old, _STRIDES[0]), _grids(new, _STRIDES[0])
    counts = dict(zip([*_cells(before), sum(_cells(before))], [*_cells(after), sum(_cells(after))], strict=True))
    sides = dict(zip(before, after, strict=True))

    def new_shape(shape: list[int]) -> list[int]:
        if len(shape) == 4 and (shape[2], shape[3]) in sides:
            return [*shape[:2], *sides[shape[2], shape[3]]]
        return [*shape[:-1], *(counts.get(side, side) for side in shape[-1:])]

    def crop(table: NDArray[Any]) -> NDArray[Any]:
        levels = np.split(table, np.cumsum(_cells(before))[:-1], -1)
        kept = (
            level.reshape(-1, *grid)[:, :rows, :columns].reshape(*table.shape[:-1], -1)
            for level, grid, (rows, columns) in zip(levels, before, after, strict=True)
        )
        return np.concatenate(list(kept), -1)

    nodes = model.graph.node
    shapes = {
        name for node in nodes for index, name in enumerate(node.input) if _SHAPE_INPUTS.get(node.op_type) == index
    }
    for name, tensor in constants(model).items():
        if name in shapes and tensor.dims:
            values = np.array(new_shape(numpy_helper.to_array(tensor).tolist()), np.int64)
        elif tensor.dims and tensor.dims[-1] == sum(_cells(before)):
            values = crop(numpy_helper.to_array(tensor))
        else:
            continue
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
