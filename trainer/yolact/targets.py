"""What the losses compare: a view's objects, and the network's outputs for it."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from ..views import View, place


class Targets(NamedTuple):
    boxes: Tensor  # [N, 4], in pixels
    labels: Tensor
    masks: Tensor  # [N, h, w] uint8 cover of each prototype cell
    ignored: Tensor  # [M, 4] boxes in which nothing counts as background

    def to(self, device: torch.device) -> "Targets":
        return Targets(*(each.to(device) for each in self))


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


def make_targets(view: View) -> Targets:
    height, width = view.bgr.shape[:2]
    cells = np.array([2 * -(-width // 8), 2 * -(-height // 8)])
    boxed = [(patch, box) for patch in view.patches if (box := patch.box)[2] > box[0]]
    objects = [(patch, box) for patch, box in boxed if patch.label >= 0]
    masks = np.zeros((len(objects), cells[1], cells[0]), np.uint8)
    scale = 4 * cells / (width, height)
    for mask, (patch, box) in zip(masks, objects, strict=True):
        low = np.floor(box[:2] * scale / 4).astype(int)
        high = np.minimum(np.ceil(box[2:] * scale / 4).astype(int), cells)
        fine = place(patch.pixels, scale, (patch.x, patch.y) * scale, 4 * np.concatenate((low, high)), 0)
        mask[low[1] : high[1], low[0] : high[0]] = cv2.resize(fine, (high - low).tolist(), interpolation=cv2.INTER_AREA)
    return Targets(
        torch.tensor([box for _, box in objects], dtype=torch.float32).view(-1, 4),
        torch.tensor([patch.label for patch, _ in objects], dtype=torch.int64),
        torch.from_numpy(masks),
        torch.tensor([box for patch, box in boxed if patch.label < 0], dtype=torch.float32).view(-1, 4),
    )


def centres_inside(priors: Tensor, boxes: Tensor) -> Tensor:
    """[N, P]."""
    x, y = priors[:, 0].contiguous(), priors[:, 1].contiguous()
    return (x >= boxes[:, 0:1]) & (y >= boxes[:, 1:2]) & (x <= boxes[:, 2:3]) & (y <= boxes[:, 3:4])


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

    inside = (between(1)[:, :, None] & between(0)[:, None, :]).flatten(1).float()
    return logits, (targets.masks[:, outputs.window[0], outputs.window[1]].flatten(1) / 255)[owners], inside[owners]
