"""The two ways from a cell's three units to the mask in its box."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from instseg_ros.nn.units import Tower, Unit, output, unit
from instseg_ros.ops.rois import crop_boxes
from instseg_ros.ops.warp import resize


def unit_channels(side: int, rank: int) -> int:
    return (2 * side + 1) * rank


def decode_units(units: Tensor, side: int, rank: int) -> Tensor:
    """The decoder, which has no parameters: from [N, channels] to [N, maps, side, side], each U diag(s) Vᵀ."""
    left, right, values = units.unflatten(1, (-1, 2 * side + 1, rank)).split([side, side, 1], 2)
    # Unit columns have entries of 1 / sqrt(side), so this lets s stay near 1.
    return (F.normalize(left, dim=2) * values * side) @ F.normalize(right, dim=2).transpose(2, 3)


class BoxReader(nn.Module):
    """A deformable convolution whose taps span a cell's box, and then the units. It runs only at chosen cells.

    A plain tower must learn where the box lies among its taps, which takes it many epochs. It reads the cell's own
    level, and also `Bases`, because the coarse levels of a frozen pyramid hold no outlines.
    """

    def __init__(self, inputs: int, bases: int, taps: int, width: int, side: int, rank: int) -> None:
        super().__init__()
        self._taps, self._side = taps, side
        self.coarse = Unit(nn.Conv2d(inputs, width, taps), linear=True)
        self.fine = Unit(nn.Conv2d(bases, width, side), linear=True)
        self.units = output(width, unit_channels(side, rank), 1)
        # Cosines are a good first basis, and from random columns the decoder's gradients are mostly noise.
        waves = (torch.pi * (torch.arange(side)[:, None] + 0.5) * torch.arange(rank) / side).cos()
        self.units.bias = nn.Parameter(torch.cat((waves, waves, torch.full((1, rank), 0.3))).flatten())

    def forward(self, levels: Sequence[Tensor], bases: Tensor, boxes: Tensor, own_levels: Tensor) -> Tensor:
        """From [C, h, w] levels and bases, to the units for each box."""
        crops = (
            crop_boxes(each, boxes, self._taps) * (own_levels == level)[:, None, None, None]
            for level, each in enumerate(levels)
        )
        hidden = self.coarse(sum(crops)) + self.fine(crop_boxes(bases, boxes, self._side).tanh())
        return self.units(hidden.relu()).flatten(1)


def blend(attention: Tensor, bases: Tensor, boxes: Tensor, side: int) -> Tensor:
    """BlendMask's blender (Chen et al., 2020): [N, side, side] logits from [N, K, m, m] maps and [K, h, w] bases."""
    return (resize(attention, (side, side)).softmax(1) * crop_boxes(bases, boxes, side)).sum(1)


class Bases(nn.Module):
    """BlendMask's bottom module, on the three finest levels."""

    def __init__(self, inputs: int, width: int, depth: int, count: int, norm: bool) -> None:
        super().__init__()
        self.inlets = nn.ModuleList(unit(inputs, width, norm) for _ in range(3))
        self.tower, self.fine = Tower(width, width, depth, norm), unit(width, width, norm)
        self.outlet = output(width, count, 1, spread=0.1)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        size = maps[0].shape[2:]
        first, *rest = (inlet(level) for inlet, level in zip(self.inlets, maps, strict=False))
        hidden = self.tower(sum((resize(each, size) for each in rest), first))
        return self.outlet(self.fine(resize(hidden, [2 * side for side in size])))
