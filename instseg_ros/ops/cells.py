"""Boxes as FCOS predicts them, from cells: [P, 3] x, y and stride, in pixels."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from instseg_ros.ops.boxes import generalised_iou, pairwise_iou
from instseg_ros.ops.losses import Sums, Targets, assign_aligned, assign_smallest, centres_inside, class_loss

_REACH = 8  # strides: the furthest box side that a level takes, under FCOS's assignment
_RADIUS = 1.5  # strides from an object's centre, likewise
_CANDIDATES, _MASKS_EACH = 8, 3  # under the aligned one


class Positives(NamedTuple):
    rows: Tensor
    owners: Tensor
    weights: Tensor  # 0 for a candidate that lost, which is kept so that aligned shapes are fixed
    quality: Tensor  # centre-ness, or IoU if aligned
    drawn: Tensor  # the indices of those that learn a mask
    frames: Tensor  # the boxes in which those learn it


def cell_boxes(sides: Tensor, cells: Tensor) -> Tensor:
    """From the logarithms of the distances to each side, in strides."""
    distances = sides.float().clamp(max=math.log(64)).exp() * cells[:, 2:]
    return torch.cat((cells[:, :2] - distances[:, :2], cells[:, :2] + distances[:, 2:]), 1)


def detection_losses(
    logits: Tensor, boxes: Tensor, cells: Tensor, targets: Targets, aligned: bool, most_masks: int
) -> tuple[Sums, Positives]:
    if aligned:
        log_scores = F.logsigmoid(logits.detach()[:, targets.labels].T)
        chosen = assign_aligned(cells, cells[:, 2], boxes.detach(), log_scores, targets.boxes, _CANDIDATES)
        rows, owners, weights, drawn = chosen.flatten(_MASKS_EACH, most_masks)
        quality = pairwise_iou(boxes.detach()[rows, None], targets.boxes[owners, None])[:, 0, 0]
        # A mask is served in the predicted box, so that is where it is learnt, once that is near.
        frames = torch.where(quality[:, None] > 0.5, boxes.detach()[rows], targets.boxes[owners])
    else:
        rows, owners, weights = _assign_by_size(cells, targets.boxes)
        quality, frames = weights, targets.boxes[owners]
        drawn = torch.arange(0, len(rows), len(rows) // most_masks + 1, device=rows.device)
    ignored = centres_inside(cells, targets.ignored).any(0)
    classes = class_loss(logits, rows, targets.labels[owners], weights if aligned else None, ignored)
    misses = weights * (1 - generalised_iou(boxes[rows], targets.boxes[owners]))
    sums = {
        "classes": (classes, weights.sum() if aligned else weights.new_tensor(len(rows))),
        "boxes": ((4 if aligned else 1) * misses.sum(), weights.sum()),
    }
    return sums, Positives(rows, owners, weights, quality, drawn, frames[drawn])


def _assign_by_size(cells: Tensor, truth: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """FCOS's: the positive cells, their objects, and their centre-ness. The smaller object takes a contested cell."""
    points, strides = cells[:, :2], cells[:, 2]
    before, after = points - truth[:, None, :2], truth[:, None, 2:] - points
    near, far = before.minimum(after), before.maximum(after)
    reach = far.amax(2) / (_REACH * strides)
    fits = ((reach <= 1) | (strides == strides[-1])) & ((reach > 0.5) | (strides == strides[0]))
    fits &= (near.amin(2) > 0) & ((far - near).amax(2) < 2 * _RADIUS * strides)
    rows, owners = assign_smallest(fits, (truth[:, 2:] - truth[:, :2]).prod(1, keepdim=True))
    return rows, owners, (near / far)[owners, rows].prod(1).sqrt()
