"""The four heads that have weights."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from instseg_ros.models.pyramid import Levels
from instseg_ros.nn.deformable import DeformableConv
from instseg_ros.nn.units import Tower, Unit, by_cell, output, unit
from instseg_ros.ops.warp import resize

from .config import UpsnetConfig
from .regions import RATIOS

MASK_SIDE = 14  # which the mask head doubles


class Rpn(nn.Module):
    def __init__(self, config: UpsnetConfig) -> None:
        super().__init__()
        self.hidden = unit(config.channels, config.rpn_width)
        self.cls_score = output(config.rpn_width, len(RATIOS), 1, bias=-2)
        self.bbox_pred = output(config.rpn_width, 4 * len(RATIOS), 1)

    def forward(self, levels: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """[N, anchors, 1] logits and [N, anchors, 4] deltas."""
        hidden = [self.hidden(level) for level in levels]
        logits, deltas = (by_cell([layer(each) for each in hidden]) for layer in (self.cls_score, self.bbox_pred))
        return logits.reshape(int(logits.shape[0]), -1, 1), deltas.reshape(int(deltas.shape[0]), -1, 4)


class BoxHead(nn.Module):
    """Its fully connected layers are convolutions, which the engines can quantise."""

    def __init__(self, config: UpsnetConfig) -> None:
        super().__init__()
        width, classes = config.box_width, len(config.class_names) + 1
        self.fc6, self.fc7 = Unit(nn.Conv2d(config.channels, width, config.box_side)), unit(width, width, kernel=1)
        self.cls_score = output(width, classes, 1)
        self.bbox_pred = output(width, 4 if config.shared_outputs else 4 * classes, 1, spread=0.001)

    def forward(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        """Class logits, background first, and four deltas for each class or for all."""
        hidden = self.fc7(self.fc6(pooled))
        return self.cls_score(hidden).flatten(1), self.bbox_pred(hidden).flatten(1)


class MaskHead(nn.Module):
    def __init__(self, config: UpsnetConfig) -> None:
        super().__init__()
        self.tower = Tower(config.channels, config.mask_width, config.mask_convs)
        self.deconv = nn.ConvTranspose2d(config.mask_width, config.mask_width, 2, 2)
        self.mask_score = output(config.mask_width, 1 if config.shared_outputs else len(config.class_names) + 1, 1)

    def forward(self, pooled: Tensor) -> Tensor:
        return self.mask_score(self.deconv(self.tower(pooled)).relu_())


class SemanticHead(nn.Module):
    """One deformable tower for every level. Its classes are the stuff and then the things."""

    def __init__(self, config: UpsnetConfig, deepest: int) -> None:
        super().__init__()
        inlets = (
            [unit(each, config.semantic_inlet, kernel=1) for each in (config.channels, config.channels, deepest)]
            if config.semantic_inlet
            else []
        )
        self.inlets = nn.ModuleList(inlets)
        widths = config.semantic_inlet or config.channels, *config.semantic_widths
        self.tower = nn.Sequential(*(Unit(DeformableConv(*pair, 1, gated=False)) for pair in pairwise(widths)))
        self._count = 3 if inlets or config.pyramid == "starter" else 4
        self.score = output(self._count * widths[-1], len(config.stuff_names) + len(config.class_names), 1)

    def forward(self, levels: Levels) -> Tensor:
        maps = levels.maps[: self._count]
        if self.inlets:
            maps = [inlet(each) for inlet, each in zip(self.inlets, (*levels.maps[-2:], levels.deepest), strict=True)]
        first, *rest = (self.tower(each) for each in maps)
        return self.score(torch.cat((first, *(resize(each, first.shape[2:]) for each in rest)), 1))


def of_class(outputs: Tensor, labels: Tensor) -> Tensor:
    """From [N, classes + 1, ...], or [N, 1, ...] for all classes, to each row's own."""
    return outputs[torch.arange(len(labels), device=labels.device), (labels + 1) * (outputs.shape[1] > 1)]
