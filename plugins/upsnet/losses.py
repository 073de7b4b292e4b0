"""UPSNet's training targets and losses, for one view. No shape depends on a value."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from instseg_ros.core.framing import Size
from instseg_ros.ops.boxes import pairwise_iou, relative, to_priors
from instseg_ros.ops.losses import Sums, Targets, centres_inside, flag_rows

from .config import UpsnetConfig
from .panoptic import panoptic_logits
from .regions import deltas_between, shift

_ANCHORS = 256  # trained in a view
_UNKNOWN = 0.3  # of the true instances, which stand in for those that will be missed


class Sample(NamedTuple):
    """Rows to train on: positives, then negatives, then filler."""

    rows: Tensor
    is_positive: Tensor
    is_real: Tensor


def _sample(is_positive: Tensor, is_negative: Tensor, count: int, most_positives: int) -> Sample:
    """At random, but from the view alone, so that any process draws the same."""
    numbers = torch.arange(len(is_positive), device=is_positive.device) + is_negative.sum()
    noise = (numbers.double().sin().abs() * 1e5).frac().float()
    best, rows = (is_positive * (1 + noise)).topk(min(most_positives, len(noise)))
    is_taken = flag_rows(rows, best > 0, len(noise))
    best, rows = torch.where(is_taken, 3 + noise, is_negative * (1 + noise)).topk(min(count, len(noise)))
    return Sample(rows, best >= 3, best > 0)


def box_loss(moves: Tensor, goals: Tensor, is_positive: Tensor, beta: float) -> Tensor:
    """Smooth L1, summed over the positives. Other rows' goals need not be finite."""
    errors = ((moves.float() - torch.where(is_positive[:, None], goals, 0)) * is_positive[:, None]).abs()
    return torch.where(errors < beta, errors.square() / (2 * beta), errors - beta / 2).sum()


def rpn_losses(objectness: Tensor, deltas: Tensor, anchors: Tensor, targets: Targets, size: Size) -> Sums:
    ious = pairwise_iou(targets.boxes, shift(anchors, torch.zeros_like(anchors), size))
    best, owners = ious.max(0)
    is_positive = (best >= 0.7) | ((ious > 0) & (ious == ious.amax(1, keepdim=True))).any(0)
    is_negative = (best < 0.3) & ~is_positive & ~centres_inside(anchors, targets.ignored).any(0)
    rows, is_positive, is_real = _sample(is_positive, is_negative, _ANCHORS, _ANCHORS // 2)
    logits = objectness[rows, 0].float()
    goals = deltas_between(anchors[rows], to_priors(targets.boxes[owners[rows]]))
    total = (F.softplus(logits) * is_real - logits * is_positive).sum()
    return {"proposals": (total + box_loss(deltas[rows], goals, is_positive, 1 / 9), is_real.sum().float())}


def sample_rois(proposals: Tensor, are_real: Tensor, targets: Targets, count: int) -> tuple[Tensor, Tensor, Sample]:
    """Boxes, and the object that each overlaps most."""
    boxes = torch.cat((proposals, targets.boxes))
    are_real = torch.cat((are_real, targets.are_real))
    best, owners = pairwise_iou(targets.boxes, boxes).max(0)
    is_negative = (best < 0.5) & ~centres_inside(to_priors(boxes), targets.ignored).any(0)
    sample = _sample((best >= 0.5) & are_real, is_negative & are_real, count, count // 4)
    return boxes[sample.rows], owners[sample.rows], sample


def known_objects(targets: Targets, limit: int) -> Sample:
    """The positives are those that the panoptic head is told of. There are none in a view with no stuff labels."""
    flags = targets.are_real & (targets.stuff >= 0).any()
    sample = _sample(flags, flags, limit, limit)
    places = torch.arange(len(sample.rows), device=flags.device)
    return sample._replace(is_positive=places < ((1 - _UNKNOWN) * flags.sum()).round())


def dense_losses(
    semantic: Tensor, patches: Tensor, known: Sample, targets: Targets, size: Size, config: UpsnetConfig
) -> Sums:
    """The semantic and the panoptic loss. A pixel with no label is some stuff, since every thing is labelled."""
    count, cells = len(config.stuff_names), (semantic.shape[1], semantic.shape[2])
    rows, columns = (
        ((torch.arange(wanted, device=semantic.device) + 0.5) * (given / wanted)).long()
        for wanted, given in zip(cells, targets.stuff.shape, strict=True)
    )
    stuff, masks = targets.stuff[rows][:, columns].long(), targets.masks[:, rows][:, :, columns]
    cover, owners = F.pad(masks, (0, 0, 0, 0, 0, 1), value=127).max(0)
    is_thing = cover > 127
    truth = torch.where(is_thing, count + F.pad(targets.labels, (0, 1))[owners], stuff)
    log_scores = semantic.float().log_softmax(0)
    errors = -torch.where(truth < 0, log_scores[:count].logsumexp(0), log_scores.gather(0, truth.clamp(min=0)[None])[0])

    boxes = relative(targets.boxes[known.rows], size) * known.is_positive[:, None]
    logits = panoptic_logits(semantic[:count], semantic[count:], patches, boxes, targets.labels[known.rows], cells)
    is_own = (owners == known.rows[:, None, None]) & known.is_positive[:, None, None]
    places = F.pad(is_own.float(), (0, 0, 0, 0, 0, 1), value=0.5).argmax(0)  # the last map is the unknown class's
    goals = torch.where(is_thing, count + places, stuff)
    wanted = logits.gather(0, goals.clamp(min=0)[None])[0]
    counted = (goals >= 0) & (wanted > -1e3) & (stuff >= 0).any()  # a pixel just outside its box can never be right
    panoptic = config.panoptic_weight * ((logits.logsumexp(0) - wanted) * counted).sum(), counted.sum().float()
    return {"semantic": (config.semantic_weight * errors.mean(), errors.new_ones(())), "panoptic": panoptic}
