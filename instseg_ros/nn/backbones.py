"""Backbones, split at stride 8 so that non-keyframes can stop there."""

from collections.abc import Callable
from itertools import accumulate
from typing import Literal, cast

from torch import Tensor, nn
from torch.nn import functional as F

from instseg_ros.nn.deformable import DeformableConv

BackboneName = Literal["resnet18", "resnet50", "resnet101", "darknet53", "mobilenetv2"]


class Backbone(nn.Module):
    layers: nn.ModuleList
    taps: tuple[int, int, int]  # the layers that give C3, C4 and C5
    channels: tuple[int, int, int]

    def stem(self, image: Tensor) -> Tensor:
        return image

    def shallow(self, image: Tensor) -> Tensor:
        """C3."""
        return self._run(self.stem(image), -1, self.taps[0])

    def deep(self, c3: Tensor) -> tuple[Tensor, Tensor]:
        """C4 and C5."""
        c4 = self._run(c3, self.taps[0], self.taps[1])
        return c4, self._run(c4, self.taps[1], self.taps[2])

    def _run(self, features: Tensor, after: int, last: int) -> Tensor:
        for index in range(after + 1, last + 1):
            features = self.layers[index](features)
        return features


def _conv_norm(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)]


class BasicBlock(nn.Module):
    expansion = 1

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv_norm(inputs, width, 3, stride)
        self.conv2, self.bn2 = _conv_norm(width, width, 3)
        self.downsample = nn.Sequential(*(_conv_norm(inputs, width, 1, stride) if inputs != width else []))

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.bn1(self.conv1(features)).relu_()
        return self.bn2(self.conv2(hidden)).add_(self.downsample(features)).relu_()


class Bottleneck(nn.Module):
    expansion = 4

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv_norm(inputs, width, 1)
        self.conv2, self.bn2 = _conv_norm(width, width, 3, stride)
        self.conv3, self.bn3 = _conv_norm(width, 4 * width, 1)
        projection = _conv_norm(inputs, 4 * width, 1, stride) if inputs != 4 * width else []
        self.downsample = nn.Sequential(*projection)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.bn1(self.conv1(features)).relu_()
        hidden = self.bn2(self.conv2(hidden)).relu_()
        return self.bn3(self.conv3(hidden)).add_(self.downsample(features)).relu_()


class ResNet(Backbone):
    taps = (1, 2, 3)

    def __init__(self, block: type[BasicBlock | Bottleneck], depths: tuple[int, ...]) -> None:
        super().__init__()
        self.c2_channels = 64 * block.expansion
        self.channels = 2 * self.c2_channels, 4 * self.c2_channels, 8 * self.c2_channels
        self.conv1, self.bn1 = _conv_norm(3, 64, 7, 2)
        self.layers = nn.ModuleList()
        inputs = 64
        for width, stride, depth in zip((64, 128, 256, 512), (1, 2, 2, 2), depths, strict=True):
            rest = (block(block.expansion * width, width, 1) for _ in range(depth - 1))
            self.layers.append(nn.Sequential(block(inputs, width, stride), *rest))
            inputs = block.expansion * width

    def deform(self, intervals: tuple[int, ...]) -> None:
        """Make the 3x3 convolution of every nth block of each layer deformable. 0 leaves a layer as it is."""
        for layer, interval in zip(self.layers, intervals, strict=True):
            for block in list(layer.children())[::interval] if interval else ():
                plain = cast(nn.Conv2d, block.conv2)
                block.conv2 = DeformableConv(plain.in_channels, plain.out_channels, plain.stride[0])

    def stride_early(self) -> None:
        """Stride in each bottleneck's first convolution, as Caffe's ResNets do."""
        for block in (each for each in self.modules() if isinstance(each, Bottleneck)):
            first, second = cast(nn.Conv2d, block.conv1), cast(nn.Conv2d, block.conv2)
            first.stride, second.stride = second.stride, first.stride

    def stem(self, image: Tensor) -> Tensor:
        return F.max_pool2d(self.bn1(self.conv1(image)).relu_(), 3, 2, 1)

    def levels(self, image: Tensor) -> list[Tensor]:
        """C2 to C5."""
        return list(accumulate(self.layers, lambda features, layer: layer(features), initial=self.stem(image)))[1:]


def _leaky_unit(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(*_conv_norm(inputs, outputs, kernel, stride), nn.LeakyReLU(0.1, inplace=True))


class DarknetBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1 = _leaky_unit(channels, channels // 2, 1)
        self.conv2 = _leaky_unit(channels // 2, channels, 3)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.conv2(self.conv1(features))


class Darknet53(Backbone):
    taps = (2, 3, 4)
    channels = (256, 512, 1024)

    def __init__(self) -> None:
        super().__init__()
        self._preconv = _leaky_unit(3, 32, 3)
        self.layers = nn.ModuleList(
            nn.Sequential(_leaky_unit(width // 2, width, 3, 2), *(DarknetBlock(width) for _ in range(depth)))
            for width, depth in ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4))
        )

    def stem(self, image: Tensor) -> Tensor:
        return self._preconv(image)


def _relu6_unit(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Sequential:
    return nn.Sequential(*_conv_norm(inputs, outputs, kernel, stride, groups), nn.ReLU6(inplace=True))


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        super().__init__()
        hidden = inputs * expansion
        expand = [_relu6_unit(inputs, hidden, 1)] if expansion > 1 else []
        self.conv = nn.Sequential(
            *expand, _relu6_unit(hidden, hidden, 3, stride, hidden), *_conv_norm(hidden, outputs, 1)
        )
        self.has_skip = stride == 1 and inputs == outputs

    def forward(self, features: Tensor) -> Tensor:
        return features + self.conv(features) if self.has_skip else self.conv(features)


class MobileNetV2(Backbone):
    taps = (3, 4, 6)
    channels = (32, 64, 160)

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList([_relu6_unit(3, 32, 3, 2)])
        inputs = 32
        for expansion, outputs, depth, stride in (
            (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2),
        ):  # fmt: skip
            rest = (InvertedResidual(outputs, outputs, 1, expansion) for _ in range(depth - 1))
            self.layers.append(nn.Sequential(InvertedResidual(inputs, outputs, stride, expansion), *rest))
            inputs = outputs


BACKBONES: dict[BackboneName, Callable[[], Backbone]] = {
    "resnet18": lambda: ResNet(BasicBlock, (2, 2, 2, 2)),
    "resnet50": lambda: ResNet(Bottleneck, (3, 4, 6, 3)),
    "resnet101": lambda: ResNet(Bottleneck, (3, 4, 23, 3)),
    "darknet53": Darknet53,
    "mobilenetv2": MobileNetV2,
}
