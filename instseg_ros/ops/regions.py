"""Running a convolutional network only where its output is needed."""

from collections.abc import Callable

import cv2
import numpy as np
from torch import Tensor

_SIDE_STEP = 4  # engines tune themselves to each new shape, so few shapes are used


def apply_near_boxes(
    network: Callable[[Tensor], Tensor], features: Tensor, boxes: Tensor, reach: int, margin: float, output: Tensor
) -> Tensor:
    """Fill `output` from [H, W, C] features, at least within `margin` of its own cells from each relative box."""
    (rows, columns, _), scale = features.shape, len(output) // len(features)

    def exact(span: slice, limit: int) -> tuple[slice, slice]:
        """Without the network's `reach` along cut edges."""
        start, stop = span.start + reach * (span.start > 0), span.stop - reach * (span.stop < limit)
        return slice(start * scale, stop * scale), slice((start - span.start) * scale, (stop - span.start) * scale)

    for down, across in _covering_regions(boxes, rows, columns, reach + margin / scale):
        (to_rows, from_rows), (to_columns, from_columns) = exact(down, rows), exact(across, columns)
        output[to_rows, to_columns] = network(features[None, down, across].contiguous())[0, from_rows, from_columns]
    return output


def _covering_regions(boxes: Tensor, rows: int, columns: int, margin: float) -> list[tuple[slice, slice]]:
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
