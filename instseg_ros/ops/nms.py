"""Non-maximum suppression."""

import torch
from torch import Tensor

from instseg_ros.ops.boxes import pairwise_iou


def fast_nms(
    boxes: Tensor, scores: Tensor, iou_threshold: float, per_class: int, limit: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Drop each box that overlaps any better box of its class, even one that is itself dropped.

    Takes [P, 4] boxes and [C, P] scores. Returns the scores, classes and box rows of the best `limit`, where
    a score of 0 is padding. No shape depends on the values, so this can run inside a CUDA graph.
    """
    scores, rows = scores.topk(min(per_class, scores.shape[1]), dim=1)
    ranked = boxes[rows]
    suppressed = (pairwise_iou(ranked, ranked) > iou_threshold).triu(1).any(1)
    best, order = scores.masked_fill(suppressed, 0).flatten().topk(min(limit, scores.numel()))
    return best, torch.div(order, max(rows.shape[1], 1), rounding_mode="floor"), rows.flatten()[order]


def vote(winners: Tensor, boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """[N, P]: each box's share in each winner, by overlap and by its [N, P] score for that winner's class."""
    ious = pairwise_iou(winners, boxes)
    weights = scores * ious * (ious >= iou_threshold)
    return weights / (weights.sum(1, keepdim=True) + 1e-12)
