"""From prototypes to masks in source pixels."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from instseg_ros.core.instances import MaskCrop


def combine_prototypes(prototypes: Tensor, coefficients: Tensor, boxes: Tensor, padding: float) -> Tensor:
    """Soft masks [N, h, w] from [h, w, K] prototypes, zero past `padding` cells outside each relative box."""
    height, width, count = prototypes.shape
    masks = (coefficients @ prototypes.reshape(-1, count).T).sigmoid().reshape(-1, height, width)

    def inside(low: Tensor, high: Tensor, cells: int) -> Tensor:
        positions = torch.arange(cells, device=boxes.device)
        return (positions >= low[:, None] * cells - padding) & (positions < high[:, None] * cells + padding)

    rows, columns = inside(boxes[:, 1], boxes[:, 3], height), inside(boxes[:, 0], boxes[:, 2], width)
    return masks.mul_(rows[:, :, None].to(masks.dtype)).mul_(columns[:, None, :].to(masks.dtype))


def upsample_masks(soft_masks: NDArray[np.float32], image_size: tuple[int, int]) -> list[MaskCrop]:
    """Resize bilinearly and cut at 0.5, computing only the pixels near each mask."""
    _, height, width = soft_masks.shape
    above: NDArray[Any] = soft_masks > 0.5
    vertical = _Interpolation.between(height, image_size[0]).near(above.any(2))
    horizontal = _Interpolation.between(width, image_size[1]).near(above.any(1))
    return [
        # torch multiplies, because NumPy's BLAS threads would go on spinning and slow the next frame.
        MaskCrop.pack(x, y, (down @ (mask[rows, columns] @ across.T)).numpy() > 0.5)
        for mask, (y, rows, down), (x, columns, across) in zip(
            torch.from_numpy(soft_masks), vertical, horizontal, strict=True
        )
    ]


class _Interpolation:
    """Linear interpolation along one axis as a [pixels, cells] matrix."""

    def __init__(self, cells: int, pixels: int) -> None:
        self.positions = np.clip((np.arange(pixels) + 0.5) * cells / pixels - 0.5, 0, cells - 1)
        self.weights = torch.from_numpy(np.maximum(1 - np.abs(self.positions[:, None] - np.arange(cells)), 0)).float()

    @staticmethod
    @lru_cache(maxsize=16)
    def between(cells: int, pixels: int) -> "_Interpolation":
        return _Interpolation(cells, pixels)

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
