"""From prototypes to masks in source pixels."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from instseg_ros.core.framing import WHOLE, Extent, Size, Span
from instseg_ros.core.instances import MaskCrop


def level_grid(size: Size, level: int) -> Size:
    """The cells of an input's pyramid level, whose stride is 2 ** `level`."""
    return -(-size[0] >> level), -(-size[1] >> level)


def mask_grid(size: Size) -> Size:
    """The cells of an input's soft masks: two a side for each of P3's."""
    rows, columns = level_grid(size, 3)
    return 2 * rows, 2 * columns


def combine_prototypes(prototypes: Tensor, coefficients: Tensor, boxes: Tensor, padding: float) -> Tensor:
    """Soft masks [N, h, w] from [h, w, K] prototypes, zero past `padding` cells outside each relative box."""
    height, width, count = prototypes.shape
    masks = (coefficients @ prototypes.reshape(-1, count).T).sigmoid().reshape(-1, height, width)

    def inside(low: Tensor, high: Tensor, cells: int) -> Tensor:
        positions = torch.arange(cells, device=boxes.device)
        return (positions >= low[:, None] * cells - padding) & (positions < high[:, None] * cells + padding)

    rows, columns = inside(boxes[:, 1], boxes[:, 3], height), inside(boxes[:, 0], boxes[:, 2], width)
    return masks.mul_(rows[:, :, None].to(masks.dtype)).mul_(columns[:, None, :].to(masks.dtype))


def occupied_span(occupied: Tensor) -> tuple[Tensor, Tensor]:
    """The first and last set flag of each row. The last is -1 if there is none."""
    cells = occupied.shape[1]
    index = torch.arange(cells, device=occupied.device)
    return torch.where(occupied, index, cells).amin(1), torch.where(occupied, index, -1).amax(1)


def mask_boxes(masks: Tensor) -> Tensor:
    """The relative boxes of [N, h, w] soft masks."""
    (top, bottom), (left, right) = occupied_span(masks.amax(2) > 0.5), occupied_span(masks.amax(1) > 0.5)
    _, height, width = masks.shape
    boxes = torch.stack((left / width, top / height, (right + 1) / width, (bottom + 1) / height), 1)
    return boxes * (bottom >= 0)[:, None]


def upsample_masks(
    soft_masks: NDArray[np.float32], image_size: Size, extent: Extent = WHOLE, via: Size = (0, 0)
) -> list[MaskCrop]:
    """Resize bilinearly and cut at 0.5, computing only the pixels near each mask.

    The image covers `extent`. With `via`, the result is that of resizing the masks to that size first.
    """
    _, height, width = soft_masks.shape
    above: NDArray[Any] = soft_masks > 0.5
    vertical = _Interpolation.between(height, image_size[0], extent[0], via[0]).near(above.any(2))
    horizontal = _Interpolation.between(width, image_size[1], extent[1], via[1]).near(above.any(1))
    return [
        # torch multiplies, because NumPy's BLAS threads would go on spinning and slow the next frame.
        MaskCrop.pack(x, y, (down @ (mask[rows, columns] @ across.T)).numpy() > 0.5)
        for mask, (y, rows, down), (x, columns, across) in zip(
            torch.from_numpy(soft_masks), vertical, horizontal, strict=True
        )
    ]


class _Interpolation:
    """Linear interpolation along one axis as a [pixels, cells] matrix."""

    def __init__(self, cells: int, pixels: int, span: Span, via: int) -> None:
        shares = span[0] + (np.arange(pixels) + 0.5) * (span[1] - span[0]) / pixels
        self.positions = np.clip(shares * cells - 0.5, 0, cells - 1)
        if via:
            self.weights: Tensor = (
                _Interpolation(via, pixels, span, 0).weights @ _Interpolation(cells, via, (0, 1), 0).weights
            )
        else:
            self.weights = torch.from_numpy(
                np.maximum(1 - np.abs(self.positions[:, None] - np.arange(cells)), 0)
            ).float()

    @staticmethod
    @lru_cache(maxsize=16)
    def between(cells: int, pixels: int, span: Span, via: int) -> "_Interpolation":
        return _Interpolation(cells, pixels, span, via)

    def near(self, occupied: Any) -> list[tuple[int, slice, Tensor]]:
        """For each row of flags: the first pixel that its cells reach, the cells needed, and their weights."""
        before = occupied.argmax(1) - 1
        after = occupied.shape[1] - occupied[:, ::-1].argmax(1)
        starts = np.searchsorted(self.positions, before, side="right")
        stops = np.where(occupied.any(1), np.searchsorted(self.positions, after), starts)
        spans = map(slice, np.maximum(before, 0).tolist(), (after + 1).tolist())
        return [
            (start, cells, self.weights[start:stop, cells])
            for start, stop, cells in zip(starts.tolist(), stops.tolist(), spans, strict=True)
        ]
