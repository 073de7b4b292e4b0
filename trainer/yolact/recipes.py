"""The two ways to train YOLACT: the paper's, and one that learns faster."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer

from instseg_ros.ops.boxes import decode_boxes, encode_boxes, generalised_iou, pairwise_iou
from instseg_ros.ops.losses import Assignment, Sums, Targets, assign_aligned, centres_inside, dice_loss, flag_rows

from ..muon import muon_and_adam
from ..settings import Plan
from ..views import Augmentation
from .outputs import Outputs, mask_terms

_MIN_SCORED_CELLS = 25


class Recipe(ABC):
    learning_rate: ClassVar[float]
    window: ClassVar[int | None] = None  # P3 cells a side that a CPU trains on in each view
    whole_masks: ClassVar[bool] = False  # whether it trains the semantic head and YOLACT++'s mask scorer
    dropout: ClassVar[float] = 0  # of a frozen backbone's deep channels, under new heads
    fixed_shapes: ClassVar[bool] = False  # whether no shape in `losses` depends on a value, so that it can be batched

    @abstractmethod
    def augmentation(self, mixes: bool) -> Augmentation: ...

    @abstractmethod
    def losses(self, outputs: Outputs, targets: Targets, scorer: nn.Module | None) -> Sums: ...

    @abstractmethod
    def optimisers(self, parameters: dict[str, nn.Parameter], plan: Plan, dtype: torch.dtype) -> list[Optimizer]: ...

    def rate(self, step: int, steps: int) -> float | None:
        """A schedule of its own, if it has one."""
        return None


class Aligned(Recipe):
    """Task-aligned assignment (Feng et al., 2021), with scores that estimate box IoU."""

    learning_rate = 1e-3
    window = 28
    dropout = 0.1
    fixed_shapes = True
    _MASKS = 4  # of each object's candidates, the best that learn its mask
    _MOST_MASKS = 160  # in a view
    _SMALL = 40  # pixels; such an object belongs to P3, so it is skipped outside the window

    def augmentation(self, mixes: bool) -> Augmentation:
        if mixes:
            return Augmentation((0.45, 1.7), mosaic=0.6, pasted=3, repeat_rare=True)
        return Augmentation((0.7, 1.5), repeat_rare=True)

    def losses(self, outputs: Outputs, targets: Targets, scorer: nn.Module | None) -> Sums:
        log_scores, boxes = outputs.logits.log_softmax(1), decode_boxes(outputs.offsets, outputs.priors)
        chosen, counted = self._assign(outputs, targets, log_scores.detach(), boxes.detach())
        rows, owners, goals, drawn = chosen.flatten(self._MASKS, self._MOST_MASKS)
        gains = log_scores[rows, targets.labels[owners] + 1] - log_scores[rows, 0]
        overlap = generalised_iou(boxes[rows], targets.boxes[owners])
        logits, truth, inside = mask_terms(outputs, targets, rows[drawn], owners[drawn], 0.15)
        cells, truth, probabilities = inside.sum(1), truth * inside, logits.sigmoid() * inside
        entropy = F.binary_cross_entropy_with_logits(logits, truth, inside, reduction="none").sum(1) / (cells + 1)
        dice = dice_loss(probabilities, truth)
        # An object that the window barely touches says little about its mask.
        seen = truth.sum(1) / (targets.masks.flatten(1).sum(1, dtype=torch.float32)[owners[drawn]] / 255 + 1e-3)
        mask_weights = goals[drawn] * seen.sqrt()
        return {
            "classes": (-(log_scores[:, 0] * counted).sum() - (goals * gains).sum(), goals.sum()),
            "boxes": (4 * (goals * (1 - overlap)).sum(), goals.sum()),
            "masks": (3 * (mask_weights * (entropy + dice)).sum(), mask_weights.sum()),
        }

    def _assign(
        self, outputs: Outputs, targets: Targets, log_scores: Tensor, boxes: Tensor
    ) -> tuple[Assignment, Tensor]:
        """Each object's candidates, and which priors have a class loss."""
        counted = ~centres_inside(outputs.priors, targets.ignored).any(0)
        centres, sizes = (targets.boxes[:, :2] + targets.boxes[:, 2:]) / 2, targets.boxes[:, 2:] - targets.boxes[:, :2]
        scores = log_scores[:, targets.labels + 1].T
        candidates, won, goals = assign_aligned(outputs.priors, outputs.strides, boxes, scores, targets.boxes)
        in_window = ((centres >= outputs.bounds[:2]) & (centres <= outputs.bounds[2:])).all(1)
        skipped = (~in_window & (sizes.prod(1) < self._SMALL**2))[:, None]
        counted = counted & ~flag_rows(candidates, won & skipped, len(boxes))
        won = won & ~skipped
        return Assignment(candidates, won, goals * won), counted | flag_rows(candidates, won, len(boxes))

    def optimisers(self, parameters: dict[str, nn.Parameter], plan: Plan, dtype: torch.dtype) -> list[Optimizer]:
        def pace(name: str) -> float:
            return 3 if "bbox_layer" in name else plan.backbone_rate if name.startswith("backbone.") else 1

        outputs = "bbox_layer", "conf_layer", "mask_layer", "proto_net.10", "adapter.", "backbone."
        return muon_and_adam(
            parameters, plan.learning_rate, dtype, lambda name: not any(part in name for part in outputs), pace
        )


class Paper(Recipe):
    """Bolya et al., 2019: IoU matching, hard negatives and SGD."""

    learning_rate = 1e-3
    whole_masks = True
    _POSITIVE, _NEGATIVE, _NEGATIVES_EACH, _MASKS = 0.5, 0.4, 3, 100

    def augmentation(self, mixes: bool) -> Augmentation:
        return Augmentation((0.5, 2.0))

    def rate(self, step: int, steps: int) -> float:
        warm_up = 0.1 + 0.9 * min(step / min(500, steps / 8), 1)
        return warm_up * 0.1 ** sum(step >= steps * drop / 800 for drop in (280, 600, 700, 750))

    def losses(self, outputs: Outputs, targets: Targets, scorer: nn.Module | None) -> Sums:
        rows, owners, is_background = self._match(outputs.priors, targets)
        log_scores, positives = outputs.logits.log_softmax(1), outputs.logits.new_tensor(len(rows))
        # A view with no objects still teaches, through as many negatives as one prior would bring.
        negatives = min(self._NEGATIVES_EACH * max(len(rows), 1), len(log_scores))
        hardest = (-log_scores[:, 0] * is_background).topk(negatives).values
        goal = encode_boxes(targets.boxes[owners], outputs.priors[rows])
        drawn = torch.randperm(len(rows), device=rows.device)[: self._MASKS]
        logits, truth, inside = mask_terms(outputs, targets, rows[drawn], owners[drawn], 0)
        entropy = F.binary_cross_entropy_with_logits(logits, truth.round(), inside, reduction="none").sum(1)
        scoring = {}
        if scorer:
            masks, true = ((each * inside).detach() for each in (logits.sigmoid(), truth.round()))
            loss = _scoring_loss(
                scorer, masks.view(-1, 1, *outputs.prototypes.shape[1:]), true, targets.labels[owners[drawn]]
            )
            scoring["mask_iou"] = 25 * loss, positives
        return scoring | {
            "classes": (hardest.sum() - log_scores[rows, targets.labels[owners] + 1].sum(), positives),
            "boxes": (1.5 * F.smooth_l1_loss(outputs.offsets[rows], goal, reduction="sum"), positives),
            "masks": (6.125 * (entropy / inside.sum(1).clamp(min=1)).sum() * len(rows) / max(len(drawn), 1), positives),
        }

    def _match(self, priors: Tensor, targets: Targets) -> tuple[Tensor, Tensor, Tensor]:
        ious = pairwise_iou(targets.boxes, decode_boxes(torch.zeros_like(priors), priors))
        best, owners = F.pad(ious, (0, 0, 0, 1)).max(0)
        for owner in ious.amax(1).argsort(descending=True).tolist():  # every object gets a prior of its own
            row = ious[owner].masked_fill(best > 1, -1).argmax()
            best[row], owners[row] = 2, owner
        rows = (best >= self._POSITIVE).nonzero()[:, 0]
        return rows, owners[rows], (best < self._NEGATIVE) & ~centres_inside(priors, targets.ignored).any(0)

    def optimisers(self, parameters: dict[str, nn.Parameter], plan: Plan, dtype: torch.dtype) -> list[Optimizer]:
        return [torch.optim.SGD(parameters.values(), plan.learning_rate, momentum=0.9, weight_decay=5e-4)]


def _scoring_loss(scorer: nn.Module, masks: Tensor, truth: Tensor, labels: Tensor) -> Tensor:
    found = masks.flatten(1) > 0.5
    ious = (found * truth).sum(1) / truth.maximum(found).sum(1).clamp(min=1)
    errors = F.smooth_l1_loss(scorer(masks).gather(1, labels[:, None])[:, 0], ious, reduction="none")
    return (errors * (truth.sum(1) > _MIN_SCORED_CELLS)).sum()


def semantic_loss(logits: Tensor, targets: Targets) -> Tensor:
    """The paper's training-only head: each class's union of masks, at P3's [classes, h, w] cells."""
    cover = F.avg_pool2d(targets.masks[:, None].float(), 2)[:, 0] > 127
    truth = torch.zeros_like(logits).index_add_(0, targets.labels, cover.to(logits.dtype)).clamp(max=1)
    return F.binary_cross_entropy_with_logits(logits, truth, reduction="sum") / logits[0].numel()


RECIPES: dict[str, Recipe] = {"aligned": Aligned(), "paper": Paper()}
