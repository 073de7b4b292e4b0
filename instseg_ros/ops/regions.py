"""Running a convolutional network only where its output is needed."""

from collections.abc import Callable

import cv2
import numpy as np
from torch import Tensor

_SIDE_STEP = 4  # engines tune themselves to each new shape, so few shapes are used


def covering_regions(boxes: Tensor, rows: int, columns: int, margin: float) -> list[tuple[slice, slice]]:
    """Rectangles of a grid, such that one of them holds each relative box with `margin` cells around it."""
    scaled = boxes.numpy().clip(0, 1) * (columns, rows, columns, rows)
    starts, stops = np.floor(scaled[:, :2] - margin).clip(0), np.ceil(scaled[:, 2:] + margin)
    needed = np.zeros((rows, columns), np.uint8)
    for left, top, right, bottom in np.hstack((starts, stops)).astype(int).tolist():
        needed[top:bottom, left:right] = 1
    groups = cv2.connectedComponentsWithStats(needed)[2][1:].tolist()
    regions = [(_widen(top, height, rows), _widen(left, width, columns)) for left, top, width, height, _ in groups]
    is_cheaper = sum(needed[region].size for region in regions) < needed.size
    return regions if is_cheaper else [(slice(0, rows), slice(0, columns))]


def _widen(start: int, length: int, limit: int) -> slice:
    length = min(-(-length // _SIDE_STEP) * _SIDE_STEP, limit)
    start = min(start, limit - length)
    return slice(start, start + length)


def apply_in_regions(
    network: Callable[[Tensor], Tensor],
    features: Tensor,
    regions: list[tuple[slice, slice]],
    reach: int,
    output: Tensor,
) -> None:
    """Fill `output` from [H, W, C] features, except within the network's `reach` of a region's cut edges."""
    scale = len(output) // len(features)

    def exact(span: slice, limit: int) -> tuple[slice, slice]:
        start, stop = span.start + reach * (span.start > 0), span.stop - reach * (span.stop < limit)
        return slice(start * scale, stop * scale), slice((start - span.start) * scale, (stop - span.start) * scale)

    for rows, columns in regions:
        (to_rows, from_rows), (to_columns, from_columns) = exact(rows, len(features)), exact(columns, features.shape[1])
        output[to_rows, to_columns] = network(features[None, rows, columns].contiguous())[0, from_rows, from_columns]
