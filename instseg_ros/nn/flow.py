"""FeatFlowNet, and the layers around it that carry a keyframe's deep features to a later frame."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from instseg_ros.nn.fpn import conv3x3, merge
from instseg_ros.ops.warp import cell_size, identity_grid, resize, warp

_OUTLINED = 64  # a sample of the channels is enough to judge a warp
_FLOW_UNIT = 1 / 8  # of a grid that runs from -1 to 1


class Features(NamedTuple):
    """The pyramid before smoothing."""

    merged3: Tensor
    merged4: Tensor
    merged5: Tensor


class Motion(NamedTuple):
    flow: Tensor
    scale: Tensor
    bias: Tensor


def _leaky_conv(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(conv3x3(inputs, outputs, stride), nn.LeakyReLU(0.1, inplace=True))


class MotionHead(nn.Module):
    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.conv = conv3x3(inputs, 2, bias=False)
        self.scale = nn.Conv2d(inputs, channels, 1)
        self.bias = nn.Conv2d(inputs, channels, 1)

    def forward(self, features: Tensor) -> Motion:
        return Motion(self.conv(features), self.scale(features), self.bias(features))


class FeatFlowNet(nn.Module):
    """Motion at strides 16 and 32, from two frames' features at stride 8."""

    def __init__(self, inputs: int, channels: int, width: int) -> None:
        super().__init__()
        self.conv1 = nn.Sequential(_leaky_conv(inputs, width), _leaky_conv(width, width))
        self.conv2 = nn.Sequential(_leaky_conv(width, 2 * width, 2), _leaky_conv(2 * width, 2 * width))
        self.conv3 = nn.Sequential(_leaky_conv(2 * width, 4 * width, 2), _leaky_conv(4 * width, 4 * width))
        self.pred3 = MotionHead(4 * width, channels)
        self.upfeat3 = conv3x3(4 * width, 2 * width, bias=False)
        self.upflow3 = conv3x3(2, 2, bias=False)
        self.pred2 = MotionHead(4 * width + 2, channels)

    def forward(self, pair: Tensor) -> tuple[Motion, Motion]:
        fine = self.conv2(self.conv1(pair))
        coarse = self.conv3(fine)
        motion5 = self.pred3(coarse)
        size = fine.shape[2:]
        decoded = fine, self.upfeat3(resize(coarse, size)), self.upflow3(resize(motion5.flow, size))
        return self.pred2(torch.cat(decoded, 1)), motion5


def halve(features: Tensor) -> Tensor:
    """Average onto the cells of the next pyramid level."""
    return F.avg_pool2d(features, 3, 2, 1, count_include_pad=False)


class Propagator(nn.Module):
    """YolactEdge's propagation as published."""

    described = ("key_reduced", "key_outline")  # names for what `describe` returns

    def __init__(self, channels: int, width: int, hints: int = 0) -> None:
        super().__init__()
        self.reduce = _leaky_conv(channels, width)
        self.flow_net = FeatFlowNet(2 * width + hints, channels, width)
        self.refine_convs = nn.ModuleList(_leaky_conv(2 * channels, channels) for _ in range(2))

    def describe(self, lateral3: Tensor) -> tuple[Tensor, Tensor]:
        """What is compared between two frames: features for the flow net, and an outline at stride 16."""
        return self.reduce(lateral3), halve(lateral3)

    def forward(
        self, lateral3: Tensor, key_reduced: Tensor, key_outline: Tensor, key4: Tensor, key5: Tensor
    ) -> tuple[Features, Tensor, Tensor]:
        """This frame's pyramid, and for each stride-16 cell how badly the warp explains it and how far it moved."""
        reduced, outline = self.describe(lateral3)
        motion4, motion5 = self.flow_net(torch.cat((reduced, key_reduced), 1))
        shift4 = motion4.flow * _FLOW_UNIT
        warped4 = warp(key4, shift4) * motion4.scale + motion4.bias
        warped5 = warp(key5, motion5.flow * _FLOW_UNIT) * motion5.scale + motion5.bias
        features = Features(merge(lateral3, warped4), *self.refine(lateral3, warped4, warped5))
        return features, _mismatch(outline, key_outline, shift4), shift4

    def refine(self, lateral3: Tensor, warped4: Tensor, warped5: Tensor) -> tuple[Tensor, Tensor]:
        lateral4 = resize(lateral3, warped4.shape[2:])
        lateral5 = resize(lateral4, warped5.shape[2:])
        return (
            warped4 + self.refine_convs[0](torch.cat((warped4, lateral4), 1)),
            warped5 + self.refine_convs[1](torch.cat((warped5, lateral5), 1)),
        )


class MatchingPropagator(Propagator):
    """Starts FeatFlowNet from a match of every cell against the keyframe's.

    Convolutions are slow to learn matching from scratch; with this head start, minutes of fitting are enough.
    P3 is merged from the refined P4, so that masks gain from the refinement too.
    """

    _SHARPNESS = 40.0
    _REACH = 4.25  # spread of the prior on motion, in cells

    def __init__(self, channels: int, width: int) -> None:
        super().__init__(channels, width, hints=2)
        self.embed = nn.Conv2d(channels, 2 * width, 1, bias=False)

    def forward(
        self, lateral3: Tensor, key_reduced: Tensor, key_outline: Tensor, key4: Tensor, key5: Tensor
    ) -> tuple[Features, Tensor, Tensor]:
        reduced, outline = self.describe(lateral3)
        with torch.autocast("cpu" if lateral3.is_meta else lateral3.device.type, enabled=False):  # BF16 blurs positions
            matched = self._match(*(self.embed(each.to(self.embed.weight.dtype)) for each in (outline, key_outline)))
        # This net's flow is in cells, not grid units, so that it holds for any shape of input.
        unit = 2 * cell_size(matched)
        hint = resize(matched, reduced.shape[2:])
        aligned = warp(key_reduced, hint, "border")
        motion4, motion5 = self.flow_net(torch.cat((reduced, aligned, hint / unit), 1).to(reduced.dtype))
        shift4 = matched + motion4.flow * unit
        shift5 = halve(shift4) + motion5.flow * unit
        warped4 = warp(key4, shift4, "border") * (1 + motion4.scale) + motion4.bias
        warped5 = warp(key5, shift5, "border") * (1 + motion5.scale) + motion5.bias
        merged4, merged5 = self.refine(lateral3, warped4.to(key4.dtype), warped5.to(key5.dtype))
        return Features(merge(lateral3, merged4), merged4, merged5), _mismatch(outline, key_outline, shift4), shift4

    def _match(self, current: Tensor, key: Tensor) -> Tensor:
        """The expected shift from each cell to its like in the keyframe."""
        mean = current.mean((2, 3), keepdim=True)
        queries, keys = (F.normalize((each - mean).flatten(2), dim=1, eps=1e-3) for each in (current, key))
        grid = identity_grid(current)
        positions = (grid / (self._REACH * cell_size(current))).flatten(2)
        # The part of -|p - q|^2 / 2 that depends on q, so that no cells-by-cells constant is stored.
        nearness = positions.transpose(1, 2) @ positions - positions.square().sum(1, keepdim=True) / 2
        weights = (queries.transpose(1, 2) * self._SHARPNESS @ keys + nearness).softmax(2)
        shift = (weights @ grid.flatten(2).transpose(1, 2)).transpose(1, 2).reshape(
            -1, *map(int, grid.shape[1:])
        ) - grid
        return F.avg_pool2d(shift, 3, 1, 1, count_include_pad=False)


def _mismatch(outline: Tensor, key_outline: Tensor, shift: Tensor) -> Tensor:
    """Squared error after warping, scaled so that unrelated frames average about 1."""
    outline, key_outline = outline[:, :_OUTLINED], key_outline[:, :_OUTLINED]
    mean = outline.mean((2, 3), keepdim=True)
    current, warped = outline - mean, warp(key_outline, shift, "border") - mean
    energy = (current.square() + warped.square()).mean((1, 2, 3), keepdim=True)
    return (current - warped).square().mean(1, keepdim=True) / (energy + 1e-4)
