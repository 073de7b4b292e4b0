"""The panoptic head, which has no parameters. Boxes here are relative."""

import torch
from torch import Tensor
from torch.nn import functional as F

from instseg_ros.core.framing import Size
from instseg_ros.ops.boxes import pairwise_iou
from instseg_ros.ops.nms import Suppression, suppress
from instseg_ros.ops.rois import box_cover, paste_boxes
from instseg_ros.ops.warp import resize

from .config import UpsnetConfig

_NEVER = -1e4
_MAX_COVERED = 0.3


def panoptic_logits(
    stuff: Tensor, things: Tensor, patches: Tensor, boxes: Tensor, labels: Tensor, size: Size
) -> Tensor:
    """A map for each of the stuff, each instance and the unknown class, from semantic logits and mask logits."""
    maps = resize(torch.cat((stuff, things[labels], things.amax(0, keepdim=True)))[None], size)[0].float()
    stuff, own, any_thing = maps.split([len(stuff), len(labels), 1])
    inside = box_cover(boxes, size) > 0.3
    # Unknown is what looks more like some thing than like any that was found.
    found = F.pad(own.masked_fill(~inside, _NEVER), (0, 0, 0, 0, 0, 1), value=_NEVER).amax(0)
    unknown = any_thing - found * (found > _NEVER)
    return torch.cat((stuff, (own + paste_boxes(patches, boxes, size)).masked_fill(~inside, _NEVER), unknown))


def choose_things(
    scores: Tensor, labels: Tensor, boxes: Tensor, masks: Tensor, config: UpsnetConfig, fixed: bool
) -> Tensor:
    """Flags for those instances, best first, that become segments."""
    rule = Suppression("hard", config.nms_iou, len(scores), len(scores), fixed)
    kept, rows = suppress(pairwise_iou(boxes, boxes), scores * (scores > config.panoptic_score), rule)
    chosen = torch.zeros_like(scores).scatter(0, rows, kept) > 0
    inside = (masks.flatten(1) > 0.5).float()
    better = ((labels[:, None] == labels) & chosen).tril(-1).float()
    return chosen & (((better @ inside > 0) * inside).sum(1) <= _MAX_COVERED * inside.sum(1))


def segment(
    semantic: Tensor,
    patches: Tensor,
    boxes: Tensor,
    labels: Tensor,
    chosen: Tensor,
    size: Size,
    config: UpsnetConfig,
    fixed: bool,
) -> tuple[Tensor, Tensor]:
    """The segments' labels, as `Prediction` gives them, and masks that share no cell."""
    classes, count = len(config.class_names), len(config.stuff_names)
    numbers = torch.arange(count, device=labels.device)
    rows = torch.arange(len(labels), device=labels.device)
    best = semantic.max(0).indices
    if not fixed:  # the others cannot win anywhere
        numbers, rows = semantic[:count].max(0).indices.unique(), rows[chosen]
    logits = panoptic_logits(
        semantic[numbers], semantic[count:], patches[rows], boxes[rows] * chosen[rows, None], labels[rows], size
    )
    winners = logits.max(0).indices.flatten()
    owned = (winners == torch.arange(len(logits) - 1, device=labels.device)[:, None]).float()
    seen = F.interpolate(best[None, None].float(), size).flatten()
    stuff, things = owned.split([len(numbers), len(rows)])
    # An instance that is mostly one stuff class, by the semantic head, joins it.
    joins = (things @ (seen[:, None] == numbers).float() > 0.5 * things.sum(1, keepdim=True)).float()
    stuff = stuff + joins.T @ things
    stuff = stuff * (stuff.mean(1, keepdim=True) >= config.min_stuff)
    owned = torch.cat((stuff, things * (1 - joins.sum(1, keepdim=True))))
    return torch.cat((classes + numbers, classes + count + rows)), owned.unflatten(1, size)
