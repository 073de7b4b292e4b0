"""Feature pyramids."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from instseg_ros.nn.units import unit
from instseg_ros.ops.warp import resize


def conv3x3(inputs: int, outputs: int, stride: int = 1, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, 1, bias=bias)


def merge(lateral: Tensor, coarser: Tensor) -> Tensor:
    return lateral + resize(coarser, lateral.shape[2:])


class FeaturePyramid(nn.Module):
    """YOLACT's, in the two phases that keyframe propagation needs."""

    def __init__(self, backbone_channels: Sequence[int], channels: int) -> None:
        super().__init__()
        # Checkpoints store these two lists deepest level first.
        self.lat_layers = nn.ModuleList(nn.Conv2d(inputs, channels, 1) for inputs in reversed(backbone_channels))
        self.pred_layers = nn.ModuleList(conv3x3(channels, channels) for _ in range(3))
        self.downsample_layers = nn.ModuleList(conv3x3(channels, channels, 2) for _ in range(2))

    def lateral(self, level: int, features: Tensor) -> Tensor:
        return self.lat_layers[5 - level](features)

    def smooth(self, level: int, merged: Tensor) -> Tensor:
        return self.pred_layers[5 - level](merged).relu_()

    def levels(self, merged3: Tensor, merged4: Tensor, merged5: Tensor) -> list[Tensor]:
        """P3 to P7."""
        return [self.smooth(3, merged3), *self.coarse_levels(merged4, merged5)]

    def coarse_levels(self, merged4: Tensor, merged5: Tensor) -> list[Tensor]:
        """P4 to P7."""
        levels = [self.smooth(4, merged4), self.smooth(5, merged5)]
        for layer in self.downsample_layers:
            levels.append(layer(levels[-1]))
        return levels


class StarterPyramid(FeaturePyramid):
    """YOLACT's with the first layer of its head: all that the starters share, besides the backbone."""

    def __init__(self, backbone_channels: Sequence[int], channels: int) -> None:
        super().__init__(backbone_channels, channels)
        self.upfeature = conv3x3(channels, channels)

    def forward(self, c3: Tensor, c4: Tensor, c5: Tensor) -> list[Tensor]:
        """P3 to P5, and then that layer's output for P3 to P7."""
        merged5 = self.lateral(5, c5)
        merged4 = merge(self.lateral(4, c4), merged5)
        levels = self.levels(merge(self.lateral(3, c3), merged4), merged4, merged5)
        return [*levels[:3], *(self.upfeature(level).relu_() for level in levels)]


class NearestPyramid(nn.Module):
    """Lin et al., 2017. From C2 it gives P2 to P6, and from C3 it gives FCOS's P3 to P7."""

    def __init__(self, backbone_channels: Sequence[int], channels: int, pooled_context: bool) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(unit(inputs, channels, kernel=1, linear=True) for inputs in backbone_channels)
        self.smoothers = nn.ModuleList(unit(channels, channels, linear=True) for _ in backbone_channels)
        self.context = nn.Conv2d(backbone_channels[-1], channels, 1) if pooled_context else None
        if len(backbone_channels) == 3:
            self.p6, self.p7 = conv3x3(channels, channels, 2), conv3x3(channels, channels, 2)

    def forward(self, *levels: Tensor) -> list[Tensor]:
        merged = [lateral(level) for lateral, level in zip(self.laterals, levels, strict=True)]
        if self.context:
            merged[-1] = merged[-1] + self.context(levels[-1].mean((2, 3), keepdim=True))
        for place in reversed(range(len(merged) - 1)):
            merged[place] = merged[place] + F.interpolate(merged[place + 1], list(map(int, merged[place].shape[2:])))
        maps = [smooth(level) for smooth, level in zip(self.smoothers, merged, strict=True)]
        if len(maps) == 4:
            return [*maps, maps[-1][:, :, ::2, ::2]]
        p6 = self.p6(maps[-1])
        return [*maps, p6, self.p7(p6.relu())]
