"""The network's outputs for one view, as the losses take them."""

from typing import NamedTuple

import torch
from torch import Tensor

from instseg_ros.ops.losses import Targets


class Outputs(NamedTuple):
    """For one view. P3's priors and the prototypes cover only a window of it."""

    priors: Tensor  # [P, 4] centre and size, in pixels
    strides: Tensor  # of each prior's level
    offsets: Tensor
    logits: Tensor
    coefficients: Tensor
    prototypes: Tensor  # [K, h, w]
    window: tuple[slice, slice]  # the prototypes' cells
    bounds: Tensor  # the window's box, in pixels
    cell: Tensor  # a prototype cell's width and height, in pixels


def mask_terms(
    outputs: Outputs, targets: Targets, rows: Tensor, owners: Tensor, widen: float
) -> tuple[Tensor, Tensor, Tensor]:
    """For each chosen prior: its mask's logits, the truth, and which cells are in its object's box. All [R, cells]."""
    logits = outputs.coefficients[rows].tanh() @ outputs.prototypes.flatten(1)
    margin = (targets.boxes[:, 2:] - targets.boxes[:, :2]) * widen / outputs.cell + 1
    low, high = targets.boxes[:, :2] / outputs.cell - margin, targets.boxes[:, 2:] / outputs.cell + margin

    def between(axis: int) -> Tensor:
        span = outputs.window[1 - axis]
        centres = torch.arange(span.start, span.stop, device=rows.device) + 0.5
        return (centres >= low[:, axis, None]) & (centres <= high[:, axis, None])

    inside = (between(1)[owners, :, None] & between(0)[owners, None, :]).flatten(1).float()
    return logits, targets.masks[:, outputs.window[0], outputs.window[1]].flatten(1)[owners] / 255, inside
