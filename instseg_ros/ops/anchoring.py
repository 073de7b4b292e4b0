"""Keeping scores steady between keyframes.

Warping says well where an object has gone, but it makes scores wander, so objects near the threshold flicker.
A propagated frame knows no more about what an object is than its keyframe did, and so takes the score from there.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from instseg_ros.ops.boxes import pairwise_iou

ANCHORS = 100
MAX_CHANGE = 2.5  # as a factor, so that an object that has really gone cannot be kept alive
_MIN_IOU = 0.3


def make_anchors(scores: Tensor, labels: Tensor, boxes: Tensor) -> Tensor:
    """[ANCHORS, 6]: a keyframe's best detections, padded with zeros."""
    rows = torch.cat((scores[:, None], labels[:, None].float(), boxes), 1)[:ANCHORS]
    return F.pad(rows, (0, 0, 0, ANCHORS - len(rows)))


def anchored_scores(scores: Tensor, labels: Tensor, boxes: Tensor, shift: Tensor, anchors: Tensor) -> Tensor:
    """Give each detection its keyframe twin's score, if it has one. `shift` is [2, h, w], towards the keyframe."""
    if not len(scores):
        return scores
    centres = boxes[:, :2] + boxes[:, 2:] - 1
    moved = F.grid_sample(shift[None], centres[None, None], padding_mode="border", align_corners=True)[0, :, 0].T / 2
    overlaps = pairwise_iou(boxes + moved.repeat(1, 2), anchors[:, 2:])
    can_match = (overlaps > _MIN_IOU) & (labels[:, None] == anchors[:, 1]) & (anchors[:, 0] > 0)
    affinity = overlaps * can_match * (scores[:, None] * anchors[:, 0]).sqrt()
    # Twins are each other's best match, so that one object cannot raise two detections.
    best, twin = affinity.max(1)
    is_mutual = (best > 0) & (affinity.argmax(0)[twin] == torch.arange(len(scores), device=scores.device))
    inherited = anchors[:, 0][twin].maximum(scores / MAX_CHANGE).minimum(scores * MAX_CHANGE)
    return torch.where(is_mutual, inherited, scores)
