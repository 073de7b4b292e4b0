"""The two ways from a cell's three units to the mask in its box."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from instseg_ros.nn.units import Tower, output, unit
from instseg_ros.ops.rois import crop_boxes
from instseg_ros.ops.warp import resize


def unit_channels(side: int, rank: int) -> int:
    return (2 * side + 1) * rank


def decode_units(units: Tensor, side: int, rank: int) -> Tensor:
    """The decoder, which has no parameters: from [N, channels] to [N, maps, side, side], each U diag(s) Vᵀ."""
    left, right, values = units.unflatten(1, (-1, 2 * side + 1, rank)).split([side, side, 1], 2)
    # Unit columns have entries of 1 / sqrt(side), so this lets s stay near 1.
    return (F.normalize(left, dim=2) * values * side) @ F.normalize(right, dim=2).transpose(2, 3)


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
