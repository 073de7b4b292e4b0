"""YOLACT's two branches: prototypes, and per-prior predictions."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from instseg_ros.nn.fpn import conv3x3

MIN_SCORED_INPUT = 252  # pixels; `mask_scorer` halves a mask five times, with no padding
PROTONET_REACH = 4  # how many input cells away a prototype value can depend on


def protonet(channels: int, prototypes: int) -> nn.Sequential:
    def unit() -> tuple[nn.Module, nn.Module]:
        return conv3x3(channels, channels), nn.ReLU(inplace=True)

    return nn.Sequential(
        *unit(),
        *unit(),
        *unit(),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.Identity(),  # the published network has a ReLU here, on values that cannot be negative
        *unit(),
        nn.Conv2d(channels, prototypes, 1),
        nn.ReLU(inplace=True),
    )


class PredictionHead(nn.Module):
    """One head for all pyramid levels."""

    def __init__(self, channels: int, priors_per_cell: int, classes: int, prototypes: int) -> None:
        super().__init__()
        self.priors_per_cell = priors_per_cell
        self.upfeature = nn.Sequential(conv3x3(channels, channels), nn.ReLU(inplace=True))
        self.bbox_layer = conv3x3(channels, priors_per_cell * 4)
        self.conf_layer = conv3x3(channels, priors_per_cell * (classes + 1))
        self.mask_layer = conv3x3(channels, priors_per_cell * prototypes)

    def forward(self, levels: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Box offsets, class logits (background first) and mask coefficients before tanh, each [N, priors, *]."""
        hidden = [self.upfeature(level) for level in levels]

        def predict(layer: nn.Conv2d) -> Tensor:
            width = layer.out_channels // self.priors_per_cell
            return torch.cat([layer(x).permute(0, 2, 3, 1).reshape(int(x.shape[0]), -1, width) for x in hidden], 1)

        return predict(self.bbox_layer), predict(self.conf_layer), predict(self.mask_layer)


def mask_scorer(classes: int) -> nn.Sequential:
    """YOLACT++'s fast re-scoring: from [N, 1, h, w] soft masks to their expected IoU as each class."""
    layers = [nn.Conv2d(inputs, outputs, 3, 2) for inputs, outputs in pairwise((1, 8, 16, 32, 64, 128))]
    units = (part for layer in (*layers, nn.Conv2d(128, classes, 1)) for part in (layer, nn.ReLU(inplace=True)))
    return nn.Sequential(*units, nn.AdaptiveMaxPool2d(1), nn.Flatten())
