"""The parts that heads are made of. Each starts from weights that suit training."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from instseg_ros.nn.deformable import DeformableConv
from instseg_ros.ops.warp import identity_grid

_GROUPS = 32


class Unit(nn.Module):
    """A hidden convolution, with group norm if `norm`, and ReLU unless `linear`."""

    def __init__(self, conv: nn.Conv2d, norm: bool = False, linear: bool = False) -> None:
        super().__init__()
        self.conv, self._linear = conv, linear
        self.gn = nn.GroupNorm(math.gcd(_GROUPS, conv.out_channels // 4), conv.out_channels) if norm else nn.Identity()
        nn.init.kaiming_normal_(conv.weight, nonlinearity="linear" if linear else "relu")
        for each in (
            (conv.bias, *conv.conv_offset_mask.parameters()) if isinstance(conv, DeformableConv) else [conv.bias]
        ):
            if each is not None:
                nn.init.zeros_(each)

    def forward(self, features: Tensor) -> Tensor:
        features = self.gn(self.conv(features))
        return features if self._linear else features.relu_()


def unit(inputs: int, outputs: int, norm: bool = False, kernel: int = 3, linear: bool = False) -> Unit:
    return Unit(nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=not norm), norm, linear)


class Tower(nn.Sequential):
    """`depth` 3x3 units, of which the last may be deformable."""

    def __init__(self, inputs: int, width: int, depth: int, norm: bool = False, deformable: bool = False) -> None:
        widths = [inputs, *[width] * depth]
        units = [unit(each, width, norm) for each in widths[:-1]]
        if deformable and depth:
            units[-1] = Unit(DeformableConv(widths[-2], width, 1, bias=not norm), norm)
        super().__init__(*units)
        self.channels = widths[-1]


def output(inputs: int, outputs: int, kernel: int = 3, bias: float = 0, spread: float = 0.01) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
    assert layer.bias is not None
    nn.init.normal_(layer.weight, std=spread)
    nn.init.constant_(layer.bias, bias)
    return layer


def classifier(inputs: int, classes: int) -> nn.Conv2d:
    """An untrained cell is some object 1 time in 100."""
    return output(inputs, classes, bias=-math.log(100 * classes))


def with_coordinates(features: Tensor) -> Tensor:
    """CoordConv (Liu et al., 2018): x and y, from -1 to 1, as two more channels."""
    return torch.cat((features, identity_grid(features).expand(int(features.shape[0]), -1, -1, -1)), 1)


def by_cell(maps: Sequence[Tensor]) -> Tensor:
    """From [N, C, h, w] for each level to [N, cells, C]."""
    return torch.cat([each.permute(0, 2, 3, 1).flatten(1, 2) for each in maps], 1)
