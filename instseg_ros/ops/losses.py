"""What every family's training shares: targets, an assignment and losses."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from instseg_ros.ops.boxes import pairwise_iou

Sums = dict[str, tuple[Tensor, Tensor]]  # by name: a loss's sum over a view, and the weight that it is a sum of
_CANDIDATES = 12
_FAR = -1e4  # pixels
_SPAN = 10  # cells; a level cannot see both ends of a longer object, but left free it would still claim them all


class Targets(NamedTuple):
    """One view's labels. Its cells are those of `mask_grid`."""

    boxes: Tensor  # [N, 4], in pixels
    labels: Tensor
    masks: Tensor  # [N, h, w] uint8 cover of each cell
    ignored: Tensor  # [M, 4] boxes in which nothing counts as background
    stuff: Tensor  # [h, w] index among the stuff classes, or -1

    def to(self, device: torch.device) -> "Targets":
        return Targets(*(each.to(device) for each in self))

    def with_filler(self) -> "Targets":
        """With one more object, as `stack` adds them, so that there is always one to index."""
        return self._replace(
            boxes=F.pad(self.boxes, (0, 0, 0, 1), value=_FAR),
            labels=F.pad(self.labels, (0, 1)),
            masks=F.pad(self.masks, (0, 0, 0, 0, 0, 1)),
        )

    @property
    def are_real(self) -> Tensor:
        """Which objects are not filler."""
        return self.boxes[:, 0] > _FAR

    @classmethod
    def stack(cls, views: Sequence["Targets"]) -> "Targets":
        """With the batch first. Short lists are filled with empty objects far outside the view."""
        boxes, labels, masks, ignored, stuff = (list(each) for each in zip(*views, strict=True))
        return cls(
            pad_sequence(boxes, True, _FAR),
            pad_sequence(labels, True),
            pad_sequence(masks, True),
            pad_sequence(ignored, True, _FAR),
            torch.stack(stuff),
        )


class Assignment(NamedTuple):
    """Each [objects, candidates], best candidate first."""

    rows: Tensor
    won: Tensor  # whether no other object has a better claim
    goals: Tensor  # the score to learn; 0 unless won

    def flatten(self, masks_each: int, most_masks: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Every candidate's row, object and goal, and the indices of those that learn a mask."""
        objects, candidates = self.rows.shape
        places = torch.arange(objects * candidates, device=self.rows.device)
        first = places.view(objects, candidates)[:, :masks_each].flatten()
        # In a crowd, every object's best candidate comes before any second best.
        goals = self.goals.flatten()
        urgency = (goals[first] > 0) * (masks_each - first % candidates + goals[first])
        drawn = first[urgency.topk(min(len(first), most_masks)).indices]
        return self.rows.flatten(), places // candidates, goals, drawn


def each_view(
    losses: Callable[..., Sums], targets: Sequence[Targets], outputs: Sequence[Tensor], together: bool
) -> list[Sums]:
    """`losses` of each view's targets and outputs or, `together`, their mean from one batched call.

    View by view, a GPU spends its time on launching small kernels. Together, no shape may depend on a value.
    """
    if not (together and any(len(each.boxes) for each in targets)):
        return list(map(losses, targets, *(each.unbind() for each in outputs)))
    with torch.autocast(outputs[0].device.type, enabled=False):  # under vmap, it misses a convolution's bias
        sums = torch.vmap(losses)(Targets.stack(targets), *(each.float() for each in outputs))
    return [{name: (total.mean(), weight.mean()) for name, (total, weight) in sums.items()}]


def flag_rows(rows: Tensor, flags: Tensor, count: int) -> Tensor:
    """Which of `count` rows are among `rows` with their flag set."""
    return torch.zeros(count, device=rows.device).scatter_add(0, rows.flatten(), flags.flatten().float()) > 0


def centres_inside(priors: Tensor, boxes: Tensor) -> Tensor:
    """[N, P]."""
    x, y = priors[:, 0].contiguous(), priors[:, 1].contiguous()
    return (x >= boxes[:, 0:1]) & (y >= boxes[:, 1:2]) & (x <= boxes[:, 2:3]) & (y <= boxes[:, 3:4])


def assign_smallest(fits: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """From [N, P] claims and [N, 1] sizes to the claimed cells, and the smallest object that claims each."""
    least, owners = F.pad(torch.where(fits, sizes, torch.inf), (0, 0, 0, 1), value=torch.inf).min(0)
    rows = least.isfinite().nonzero()[:, 0]
    return rows, owners[rows]


def assign_aligned(
    points: Tensor, strides: Tensor, boxes: Tensor, log_scores: Tensor, truth: Tensor, count: int = _CANDIDATES
) -> Assignment:
    """Task-aligned assignment (Feng et al., 2021), given each point's box and its [N, P] score for each true box."""
    centres, sizes = (truth[:, :2] + truth[:, 2:]) / 2, truth[:, 2:] - truth[:, :2]
    # The thinnest box still holds a cell's centre, on every level that may take it.
    inside = _SPAN * strides >= sizes.amax(1, keepdim=True).clamp(max=_SPAN * strides[-1])
    for axis in range(2):
        inside &= 2 * (points[:, axis] - centres[:, axis, None]).abs() <= sizes[:, axis, None].maximum(strides)
    ious = pairwise_iou(truth, boxes)
    merit = (0.5 * log_scores + 6 * (ious + 1e-6).log()).masked_fill(~inside, -torch.inf)
    merit, rows = merit.topk(min(count, len(boxes)))
    ious = ious.gather(1, rows) * merit.isfinite()
    best_claims = torch.zeros_like(boxes[:, 0]).scatter_reduce(0, rows.flatten(), ious.flatten(), "amax")
    won = (ious > 0) & (ious == best_claims[rows])
    merit = merit.masked_fill(~won, -1e4)
    goals = (merit - merit.amax(1, keepdim=True)).exp() * (ious * won).amax(1, keepdim=True)
    return Assignment(rows, won, goals * won)


def class_loss(logits: Tensor, rows: Tensor, labels: Tensor, goals: Tensor | None, ignored: Tensor) -> Tensor:
    """Summed over [P, C] logits, except `ignored` rows. With no soft `goals`, it is focal (Lin et al., 2017)."""
    chosen = logits[rows, labels]
    if goals is not None:
        counted = ~ignored | flag_rows(rows, goals > 0, len(logits))
        return (F.softplus(logits).sum(1) * counted).sum() - (goals * chosen).sum()
    counted = (~ignored).index_fill(0, rows, True)

    def miss(wrong: Tensor) -> Tensor:
        return F.softplus(wrong) * wrong.sigmoid().square()

    return 0.75 * ((miss(logits).sum(1) * counted).sum() - miss(chosen).sum()) + 0.25 * miss(-chosen).sum()


def dice_loss(probabilities: Tensor, truth: Tensor) -> Tensor:
    """For each row of cells."""
    return 1 - (2 * (probabilities * truth).sum(1) + 1) / ((probabilities.square() + truth.square()).sum(1) + 1)
