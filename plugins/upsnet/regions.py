"""Anchors, proposals and RoIAlign. Boxes here are in pixels."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from instseg_ros.core.framing import Size
from instseg_ros.ops.boxes import grid_priors, pairwise_iou
from instseg_ros.ops.nms import Suppression, suppress

RATIOS = 0.5, 1, 2  # height to width
BOX_WEIGHTS = 10.0, 5.0  # of the box head's shifts and logarithms
_PROPOSAL_IOU = 0.7
_MAX_GROWTH = math.log(1000 / 16)


def level_size(size: Size, stride: int) -> Size:
    return -(-size[0] // stride), -(-size[1] // stride)


@cache
def anchors(size: Size, finest: int, scale: float, device: torch.device) -> tuple[Tensor, ...]:
    """Each level's centres and sizes. Detectron rounds a cell's sides before it scales them."""
    levels = []
    for stride in (finest << level for level in range(5)):
        widths = [round(stride / ratio**0.5) for ratio in RATIOS]
        sizes = scale * torch.tensor(
            [(width, round(width * ratio)) for width, ratio in zip(widths, RATIOS, strict=True)]
        )
        rows, columns = level_size(size, stride)
        levels.append(
            (grid_priors(rows, columns, sizes) * torch.tensor([columns * stride, rows * stride, 1, 1])).to(device)
        )
    return tuple(levels)


def shift(priors: Tensor, deltas: Tensor, size: Size, weights: tuple[float, float] = (1, 1)) -> Tensor:
    """Boxes within the input."""
    centres = priors[:, :2] + deltas[:, :2] / weights[0] * priors[:, 2:]
    halves = priors[:, 2:] * (deltas[:, 2:] / weights[1]).clamp(max=_MAX_GROWTH).exp() / 2
    sides = torch.cat((centres - halves, centres + halves), 1).unbind(1)
    return torch.stack([side.clamp(0, size[1 - place % 2]) for place, side in enumerate(sides)], 1)


def deltas_between(priors: Tensor, goals: Tensor, weights: tuple[float, float] = (1, 1)) -> Tensor:
    shifts, growths = (goals[:, :2] - priors[:, :2]) / priors[:, 2:], (goals[:, 2:] / priors[:, 2:]).log()
    return torch.cat((shifts * weights[0], growths * weights[1]), 1)


def propose(
    objectness: Tensor, deltas: Tensor, levels: Sequence[Tensor], size: Size, count: int, fixed: bool
) -> tuple[Tensor, Tensor]:
    """One image's best boxes, and which are real. Their number depends on nothing but the arguments' shapes."""
    lengths = [len(each) for each in levels]
    boxes, scores = [], []
    for logits, moves, priors in zip(objectness[:, 0].split(lengths), deltas.split(lengths), levels, strict=True):
        best, rows = logits.float().topk(min(count, len(priors)))
        found = shift(priors[rows], moves[rows].float(), size)
        best = best.sigmoid() * ((found[:, 2:] - found[:, :2]).amin(1) >= 1)
        kept, order = suppress(
            pairwise_iou(found, found), best, Suppression("hard", _PROPOSAL_IOU, count, count, fixed)
        )
        boxes.append(found[order])
        scores.append(kept)
    best, rows = F.pad(torch.cat(scores), (0, count)).topk(count)
    return F.pad(torch.cat(boxes), (0, 0, 0, count))[rows], best > 0


def stack_levels(levels: Sequence[Tensor]) -> Tensor:
    """One above the next, so that one GridSample can read each box from its own level."""
    width = max(int(each.shape[3]) for each in levels)
    return torch.cat([F.pad(each, (0, width - int(each.shape[3]))) for each in levels], 2)


class Pooling(NamedTuple):
    """RoIAlign from some of the stacked levels."""

    strides: tuple[int, ...]  # of all
    first: int
    levels: int
    scale: float  # the least size of a box that reads stride 16
    side: int
    samples: int
    aligned: bool

    def grid(self, boxes: Tensor, size: Size) -> Tensor:
        """Where to read the stack for [N, 4] boxes: [N * points, points, 2]."""
        table, (height, width) = _stack_table(self.strides, size, boxes.device)
        sizes = (boxes[:, 2:] - boxes[:, :2]).clamp(min=1).prod(1).sqrt()
        steps = (sizes * (16 / self.scale / self.strides[self.first]) + 1e-6).log2().floor()
        level = table[self.first + steps.clamp(0, self.levels - 1).long()]
        stride, points = level[:, :1], self.side * self.samples
        if self.aligned:
            low, extent = boxes[:, :2] / stride - 0.5, (boxes[:, 2:] - boxes[:, :2]) / stride
        else:
            low, extent = boxes[:, :2] / stride, ((boxes[:, 2:] - 1 - boxes[:, :2]) / stride).clamp(min=1)
        shares = (torch.arange(points, device=boxes.device) + 0.5) / points
        x, y = (low[:, :, None] + extent[:, :, None] * shares).clamp(min=0).minimum(level[:, 1:3, None] - 1).unbind(1)
        x, y = (x + 0.5) * (2 / width) - 1, (y + level[:, 3:] + 0.5) * (2 / height) - 1
        return torch.stack(torch.broadcast_tensors(x[:, None], y[:, :, None]), 3).flatten(0, 1)

    def read(self, stack: Tensor, grid: Tensor) -> Tensor:
        """[images * N, C, side, side]."""
        pooled = F.grid_sample(stack.float(), grid.float(), align_corners=False).to(stack.dtype)
        if self.samples > 1:
            pooled = F.avg_pool2d(pooled, self.samples)
        return pooled.permute(0, 2, 3, 1).reshape(-1, self.side, self.side, int(stack.shape[1])).permute(0, 3, 1, 2)


@cache
def _stack_table(strides: tuple[int, ...], size: Size, device: torch.device) -> tuple[Tensor, Size]:
    """Each level's stride, columns, rows and first row; and the stack's size."""
    rows, columns = zip(*(level_size(size, stride) for stride in strides), strict=True)
    tops = list(accumulate(rows, initial=0))
    return torch.tensor([strides, columns, rows, tops[:-1]], dtype=torch.float32).T.to(device), (tops[-1], max(columns))
