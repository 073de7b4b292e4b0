"""Resizing and warping of feature maps."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F


def resize(features: Tensor, size: Sequence[int]) -> Tensor:
    return F.interpolate(features, size=[int(side) for side in size], mode="bilinear", align_corners=False)


def identity_grid(like: Tensor) -> Tensor:
    """[1, 2, H, W]: each cell's x and y, from -1 at the first cell to 1 at the last."""
    ys, xs = (torch.linspace(-1, 1, int(cells), device=like.device) for cells in like.shape[2:])
    return torch.stack(torch.meshgrid(xs, ys, indexing="xy"))[None].to(like.dtype)


def cell_size(like: Tensor) -> Tensor:
    """[1, 2, 1, 1]: the step between neighbours in `identity_grid`."""
    return torch.stack([like.new_full((1, 1, 1), 2 / (int(cells) - 1)) for cells in like.shape[:1:-1]], 1)


def warp(features: Tensor, shift: Tensor, outside: str = "zeros") -> Tensor:
    """Read `features` at each cell plus its [N, 2, H, W] shift, given in the units of `identity_grid`."""
    grid = (identity_grid(shift) + shift).permute(0, 2, 3, 1)
    return F.grid_sample(features, grid, mode="bilinear", padding_mode=outside, align_corners=True)
