"""Non-maximum suppression."""

import math
from typing import Literal, NamedTuple, cast

import cv2
import numpy as np
import torch
from torch import Tensor

from instseg_ros.ops.boxes import pairwise_iou

NmsMethod = Literal["fast", "matrix", "soft", "hard"]
_DECAY = 2  # of Matrix and soft NMS, which multiply a score by exp(-2 IoU²)
_FIXED_ROUNDS = 16  # hard NMS is exact unless a longer chain of candidates each overlap the next
_TILE = 1 << 19  # mask values


class Suppression(NamedTuple):
    method: NmsMethod
    iou: float  # for fast and hard
    candidates: int  # the most that compete
    limit: int  # the most that survive
    fixed: bool  # as in `Query`


def suppress(ious: Tensor, scores: Tensor, rule: Suppression) -> tuple[Tensor, Tensor]:
    """The survivors' scores and rows, best first, where a score of 0 is padding.

    Takes scores in falling order and their [K, K] overlaps, which are 0 between those that do not compete.
    """
    if len(scores):
        scores = _METHODS[rule.method](ious, scores, rule)
    return best_first(scores, rule.limit, rule.fixed)


def best_first(scores: Tensor, limit: int, fixed: bool) -> tuple[Tensor, Tensor]:
    """Up to `limit` scores and their rows. Zeros are left out unless shapes are fixed."""
    scores, rows = scores.sort(descending=True, stable=True)
    count = limit if fixed else min(limit, int(scores.count_nonzero()))
    return scores[:count], rows[:count]


def _fast(ious: Tensor, scores: Tensor, rule: Suppression) -> Tensor:
    return scores * (ious.triu(1).amax(0) <= rule.iou)


def _matrix(ious: Tensor, scores: Tensor, rule: Suppression) -> Tensor:
    """Wang et al., 2020: each is decayed by a better one, less so if that is itself decayed."""
    squares = ious.triu(1).square()
    return scores * (-_DECAY * (squares - squares.amax(0)[:, None]).amax(0)).exp()


def _soft(ious: Tensor, scores: Tensor, rule: Suppression) -> Tensor:
    """Bodla et al., 2017."""
    decays, rows = (-_DECAY * ious.square()).exp(), torch.arange(len(scores), device=scores.device)
    final = torch.zeros_like(scores)
    for _ in range(min(rule.limit, len(scores))):
        best = scores.argmax(0, keepdim=True)
        final, scores = final + scores * (rows == best), scores * decays[best][0] * (rows != best)
    return final


def _hard(ious: Tensor, scores: Tensor, rule: Suppression) -> Tensor:
    """Fast NMS, repeated without those that it dropped, settles on the greedy result (Zheng et al., 2020)."""
    beats, kept = (ious > rule.iou).triu(1).float(), torch.ones_like(scores)
    for _ in range(_FIXED_ROUNDS if rule.fixed else len(scores)):
        kept, before = (kept @ beats == 0).float(), kept
        if not rule.fixed and torch.equal(kept, before):
            break
    return scores * kept


_METHODS = {"fast": _fast, "matrix": _matrix, "soft": _soft, "hard": _hard}


def best_pairs(scores: Tensor, rule: Suppression) -> tuple[Tensor, Tensor, Tensor]:
    """The best of [P, C] scores, with their rows and classes. Zeros are left out unless shapes are fixed."""
    flat, classes = scores.flatten(), scores.shape[1]
    if rule.fixed:
        best, places = flat.topk(min(rule.candidates, len(flat)))
    else:
        places = flat.nonzero()[:, 0]
        best, order = flat[places].topk(min(rule.candidates, len(places)))
        places = places[order]
    return best, torch.div(places, classes, rounding_mode="floor"), places % classes


def box_ious(boxes: Tensor, labels: Tensor) -> Tensor:
    """Within each class."""
    return pairwise_iou(boxes, boxes) * (labels[:, None] == labels)


def select_boxes(boxes: Tensor, scores: Tensor, rule: Suppression) -> tuple[Tensor, Tensor, Tensor]:
    """From [P, 4] boxes and [P, C] scores, 0 where too low, to the survivors' scores, classes and box rows."""
    best, rows, labels = best_pairs(scores, rule)
    best, kept = suppress(box_ious(boxes[rows], labels), best, rule)
    return best, labels[kept], rows[kept]


def mask_ious(masks: Tensor, labels: Tensor, fixed: bool = False) -> Tensor:
    """Within each class, for [K, h, w] booleans. They are never all held as floats."""
    rivals = labels[:, None] == labels
    if not fixed:
        return _packed_ious(masks, rivals)
    bands = (band.flatten(1).float() for band in masks.chunk(math.isqrt(masks.numel() // _TILE) + 1, 1))
    shared = cast(Tensor, sum(pixels @ pixels.T for pixels in bands))
    areas = shared.diagonal()
    return shared / (areas[:, None] + areas - shared).clamp(min=1) * rivals


def _packed_ious(masks: Tensor, rivals: Tensor) -> Tensor:
    """From the Hamming distances between the masks' bits, for only those rivals whose extents meet."""
    ious = np.zeros(rivals.shape, np.float32)
    if not len(masks):
        return torch.from_numpy(ious)
    bits, wanted = np.packbits(masks.numpy(), 2), np.triu(rivals.numpy(), 1)
    left, top, width, height = np.array([cv2.boundingRect(each) for each in bits], np.int16).T
    starts_before = (left[:, None] < left + width) & (top[:, None] < top + height)
    wanted &= starts_before & starts_before.T
    bits = bits.reshape(len(bits), -1)
    areas = np.array([cv2.norm(each, cv2.NORM_HAMMING) for each in bits], np.float32)
    # OpenCV lists each row's nearest, and gives -1 for the rest.
    most = max(int(wanted.sum(1).max()), 1)
    distances, nearest = cv2.batchDistance(
        bits, bits, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=most, mask=wanted.view(np.uint8)
    )
    found = nearest >= 0
    rows, columns, differing = found.nonzero()[0], nearest[found].astype(np.intp), distances[found]
    total = areas[rows] + areas[columns]
    ious[rows, columns] = ious[columns, rows] = (total - differing) / np.maximum(total + differing, 1)
    np.fill_diagonal(ious, areas > 0)
    return torch.from_numpy(ious)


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
