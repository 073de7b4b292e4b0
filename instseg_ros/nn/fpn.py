"""Feature pyramid, in the two phases that keyframe propagation needs."""

from collections.abc import Sequence

from torch import Tensor, nn

from instseg_ros.ops.warp import resize


def conv3x3(inputs: int, outputs: int, stride: int = 1, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, 1, bias=bias)


def merge(lateral: Tensor, coarser: Tensor) -> Tensor:
    return lateral + resize(coarser, lateral.shape[2:])


class FeaturePyramid(nn.Module):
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

    def coarse_levels(self, merged4: Tensor, merged5: Tensor) -> list[Tensor]:
        """P4 to P7."""
        levels = [self.smooth(4, merged4), self.smooth(5, merged5)]
        for layer in self.downsample_layers:
            levels.append(layer(levels[-1]))
        return levels
