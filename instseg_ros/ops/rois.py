"""Moving maps into and out of boxes, which are shares of the map's width and height.

Bilinear sampling is separable, so each is two matrix products, with no gather and no shape that depends on a value.
"""

import torch
from torch import Tensor

from instseg_ros.core.framing import Size


def crop_boxes(maps: Tensor, boxes: Tensor, side: int) -> Tensor:
    """RoIAlign: from [C, h, w] maps, or [N, C, h, w] with one for each box, to [N, C, side, side]."""

    def weights(low: Tensor, high: Tensor, cells: int) -> Tensor:
        positions = (low[:, None] + (high - low)[:, None] * _centres(2 * side, boxes)) * cells - 0.5
        return _interpolation(positions, cells).unflatten(1, (side, 2)).mean(2)

    down, across = weights(boxes[:, 1], boxes[:, 3], maps.shape[-2]), weights(boxes[:, 0], boxes[:, 2], maps.shape[-1])
    rows = down[:, None] @ maps if maps.ndim == 4 else torch.einsum("nyh,chw->ncyw", down, maps)
    return rows @ across.transpose(1, 2)[:, None]


def paste_boxes(patches: Tensor, boxes: Tensor, size: Size) -> Tensor:
    """From [N, m, m] patches to [N, h, w] maps that fade to 0 across their boxes' edges."""

    def weights(low: Tensor, high: Tensor, cells: int, side: int) -> Tensor:
        positions = (_centres(cells, boxes) - low[:, None]) / (high - low).clamp(min=1e-6)[:, None] * side - 0.5
        return _interpolation(positions, side) * _cover(low, high, cells)[:, :, None]

    down = weights(boxes[:, 1], boxes[:, 3], size[0], patches.shape[1])
    return down @ patches @ weights(boxes[:, 0], boxes[:, 2], size[1], patches.shape[2]).transpose(1, 2)


def box_cover(boxes: Tensor, size: Size) -> Tensor:
    """[N, h, w]: the share of each cell that is in each box."""
    return _cover(boxes[:, 1], boxes[:, 3], size[0])[:, :, None] * _cover(boxes[:, 0], boxes[:, 2], size[1])[:, None]


def _centres(count: int, like: Tensor) -> Tensor:
    return (torch.arange(count, device=like.device) + 0.5) / count


def _cover(low: Tensor, high: Tensor, cells: int) -> Tensor:
    starts = torch.arange(cells, device=low.device)
    return (high[:, None] * cells - starts).clamp(0, 1) - (low[:, None] * cells - starts).clamp(0, 1)


def _interpolation(positions: Tensor, cells: int) -> Tensor:
    return (1 - (positions.clamp(0, cells - 1)[..., None] - torch.arange(cells, device=positions.device)).abs()).relu()
