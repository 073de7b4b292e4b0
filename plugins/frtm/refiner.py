"""The network that turns a target model's coarse scores into a mask. Layer names are the authors' checkpoints'."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from instseg_ros.nn.fpn import conv3x3
from instseg_ros.ops.warp import resize

LEVELS = "layer2", "layer3", "layer4", "layer5"  # strides 4 to 32


def _two_layers(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, hidden, 1), nn.ReLU(inplace=True), nn.Conv2d(hidden, outputs, 1))


def _pooled(features: Tensor) -> Tensor:
    return features.mean((2, 3), keepdim=True)


class TargetEncoder(nn.Module):
    def __init__(self, inputs: int, reduced: int, hints: int, width: int) -> None:
        super().__init__()
        self.reduce = _two_layers(inputs, width, reduced)
        sizes = (reduced + hints,) * 2 + (width,)
        self.transform = nn.Sequential(
            *(layer for size in sizes for layer in (conv3x3(sizes[0], size), nn.ReLU(inplace=True)))
        )

    def forward(self, reduced: Tensor, hints: Tensor) -> Tensor:
        return self.transform(torch.cat((reduced, resize(hints, reduced.shape[2:]).to(reduced.dtype)), 1))


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1x1 = nn.Conv2d(width, width, 1)
        self.bblock = nn.Sequential(
            conv3x3(width, width), nn.BatchNorm2d(width), nn.ReLU(inplace=True), conv3x3(width, width, bias=False)
        )

    def forward(self, features: Tensor) -> Tensor:
        features = self.conv1x1(features)
        return self.bblock(features).add_(features).relu_()


class ChannelAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.convreluconv = _two_layers(2 * width, width, width)

    def forward(self, features: Tensor, deeper: Tensor) -> Tensor:
        gates = self.convreluconv(torch.cat((_pooled(features), _pooled(deeper)), 1)).sigmoid()
        return features * gates + (deeper if deeper.shape[2:] == (1, 1) else resize(deeper, features.shape[2:]))


class BicubicOutput(nn.Module):
    """As published: logits for every pixel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = conv3x3(width, width // 2), conv3x3(width // 2, 1)

    def forward(self, features: Tensor, size: Sequence[int]) -> Tensor:
        hidden = self.conv1(F.interpolate(features, scale_factor=2, mode="bicubic")).relu_()
        return self.conv2(resize(F.interpolate(hidden, scale_factor=2, mode="bicubic"), size))


class SubpixelOutput(nn.Module):
    """Logits for every second pixel, with no wide layer above stride 4."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = conv3x3(width, width // 2), conv3x3(width // 2, 4)

    def forward(self, features: Tensor, _size: Sequence[int]) -> Tensor:
        return F.pixel_shuffle(self.conv2(self.conv1(features).relu_()), 2)


class Refiner(nn.Module):
    def __init__(self, channels: Sequence[int], width: int, light: bool) -> None:
        super().__init__()
        # A light refiner is also given the last mask, and keeps its layers a round number of channels wide.
        reduced, hints = (width - 2, 2) if light else (width, 1)
        self.TSE = nn.ModuleDict(
            {
                level: TargetEncoder(inputs, reduced, hints, width)
                for level, inputs in zip(LEVELS, channels, strict=True)
            }
        )
        self.RRB1, self.RRB2 = (nn.ModuleDict({level: ResidualBlock(width) for level in LEVELS}) for _ in range(2))
        self.CAB = nn.ModuleDict({level: ChannelAttention(width) for level in LEVELS})
        self.project = (SubpixelOutput if light else BicubicOutput)(width)
        self._width = width

    def reduce(self, levels: Sequence[Tensor]) -> list[Tensor]:
        """The part that all objects in a frame share."""
        return [self.TSE.get_submodule(f"{name}.reduce")(level) for name, level in zip(LEVELS, levels, strict=True)]

    def forward(self, hints: Tensor, reduced: Sequence[Tensor], size: Sequence[int]) -> Tensor:
        features = _pooled(reduced[-1])
        if (missing := self._width - int(features.shape[1])) > 0:
            features = F.pad(features, (0, 0, 0, 0, 0, missing))
        for name, level in zip(LEVELS[::-1], reduced[::-1], strict=True):
            features = self.RRB2[name](self.CAB[name](self.RRB1[name](self.TSE[name](level, hints)), features))
        return self.project(features, size)
