"""UPSNet's training targets and losses, for one view."""

import torch
from torch import Tensor
from torch.nn import functional as F

from instseg_ros.core.framing import Size
from instseg_ros.ops.boxes import pairwise_iou, relative, to_priors
from instseg_ros.ops.losses import Sums, Targets, centres_inside

from .config import UpsnetConfig
from .panoptic import panoptic_logits
from .regions import deltas_between, shift

_ANCHORS = 256  # trained in a view
_UNKNOWN = 0.3  # of the true instances, which stand in for those that will be missed


def _some(flags: Tensor, count: int) -> Tensor:
    """Up to `count` of the rows, the same ones on any process."""
    rows = flags.nonzero()[:, 0]
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(int(rows.sum())))
    return rows[order[:count].to(rows.device)]


def _best(ious: Tensor) -> tuple[Tensor, Tensor]:
    """For each column, even with no objects."""
    best, owners = F.pad(ious, (0, 0, 0, 1)).max(0)
    return best, owners


def rpn_losses(objectness: Tensor, deltas: Tensor, anchors: Tensor, targets: Targets, size: Size) -> Sums:
    ious = pairwise_iou(targets.boxes, shift(anchors, torch.zeros_like(anchors), size))
    best, owners = _best(ious)
    is_positive = (best >= 0.7) | ((ious > 0) & (ious == ious.amax(1, keepdim=True))).any(0)
    positives = _some(is_positive, _ANCHORS // 2)
    is_negative = (best < 0.3) & ~is_positive & ~centres_inside(anchors, targets.ignored).any(0)
    negatives = _some(is_negative, _ANCHORS - len(positives))
    logits = objectness[torch.cat((positives, negatives)), 0].float()
    goals = deltas_between(anchors[positives], to_priors(targets.boxes[owners[positives]]))
    total = F.softplus(logits).sum() - logits[: len(positives)].sum()
    total = total + F.smooth_l1_loss(deltas[positives].float(), goals, reduction="sum", beta=1 / 9)
    return {"proposals": (total, logits.new_tensor(len(logits)))}


def sample_rois(proposals: Tensor, targets: Targets, count: int) -> tuple[Tensor, Tensor]:
    """Boxes with the positive ones first, and the objects of those."""
    boxes = torch.cat((targets.boxes, proposals))
    best, owners = _best(pairwise_iou(targets.boxes, boxes))
    positives = _some(best >= 0.5, count // 4)
    negatives = _some((best < 0.5) & ~centres_inside(to_priors(boxes), targets.ignored).any(0), count - len(positives))
    return boxes[torch.cat((positives, negatives))], owners[positives]


def known_objects(targets: Targets, limit: int) -> Tensor:
    """Those that the panoptic head is told of. There are none in a view with no stuff labels."""
    flags = (targets.labels >= 0) & (targets.stuff >= 0).any()
    return _some(flags, min(round((1 - _UNKNOWN) * len(flags)), limit))


def dense_losses(
    semantic: Tensor, patches: Tensor, known: Tensor, targets: Targets, size: Size, config: UpsnetConfig
) -> Sums:
    """The semantic and the panoptic loss. A pixel with no label is some stuff, since every thing is labelled."""
    count, cells = len(config.stuff_names), (semantic.shape[1], semantic.shape[2])
    sampled = F.interpolate(torch.cat((targets.stuff[None].float(), targets.masks))[None], cells, mode="nearest-exact")[
        0
    ]
    stuff, (cover, owners) = sampled[0].long(), F.pad(sampled[1:], (0, 0, 0, 0, 0, 1), value=127).max(0)
    is_thing = cover > 127
    truth = torch.where(is_thing, count + F.pad(targets.labels, (0, 1))[owners], stuff)
    log_scores = semantic.float().log_softmax(0)
    errors = -torch.where(truth < 0, log_scores[:count].logsumexp(0), log_scores.gather(0, truth.clamp(min=0)[None])[0])

    nothing = errors.new_zeros(())
    panoptic = nothing, nothing
    if (stuff >= 0).any():
        boxes = relative(targets.boxes[known], size)
        logits = panoptic_logits(semantic[:count], semantic[count:], patches, boxes, targets.labels[known], cells)
        places = torch.full((len(targets.labels) + 1,), len(logits) - 1, device=known.device)
        places[known] = count + torch.arange(len(known), device=known.device)
        goals = torch.where(is_thing, places[owners], stuff)
        goals = goals.masked_fill(logits.gather(0, goals.clamp(min=0)[None])[0] < -1e3, -1)  # just outside its box
        total = F.cross_entropy(logits[None], goals[None], ignore_index=-1, reduction="sum")
        panoptic = config.panoptic_weight * total, (goals >= 0).sum().float()
    return {"semantic": (config.semantic_weight * errors.mean(), nothing + 1), "panoptic": panoptic}
