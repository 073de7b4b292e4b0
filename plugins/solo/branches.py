"""The three ways from a grid cell to its mask."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from instseg_ros.core.framing import Size
from instseg_ros.models.base import Tensors
from instseg_ros.models.pyramid import PyramidConfig
from instseg_ros.nn.units import Tower, by_cell, output, unit, with_coordinates
from instseg_ros.ops.nms import NmsMethod
from instseg_ros.ops.warp import resize


class SoloConfig(PyramidConfig):
    head: Literal["plain", "decoupled", "dynamic"]  # SOLO's two, or SOLOv2
    grids: tuple[PositiveInt, ...] = Field((40, 36, 24, 16, 12), min_length=5, max_length=5)
    # By grid: the square root of the box areas that it takes, in pixels.
    scale_ranges: tuple[tuple[PositiveFloat, PositiveFloat], ...] = Field(
        ((1, 96), (48, 192), (96, 384), (192, 768), (384, 2048)), min_length=5, max_length=5
    )
    min_cells: tuple[int, ...] = Field((8, 8, 16, 32, 32), min_length=5, max_length=5)  # a mask must have more
    class_convs: int = Field(4, ge=0, le=8)
    mask_convs: int = Field(4, ge=1, le=8)  # in the kernels' tower, or in each of SOLO's
    width: int = Field(512, ge=8, le=1024)
    feature_width: int = Field(128, ge=8, le=1024)  # within SOLOv2's mask features
    feature_convs: int = Field(0, ge=0, le=8)  # on their sum
    # If set, a tower this wide gives each cell a box that cuts its mask: light heads cannot tell far objects apart.
    window_width: int = Field(0, ge=0, le=1024)
    kernel_size: int = Field(256, ge=8, le=1024)
    candidate_score: float = Field(0.1, ge=0, le=1)
    min_score: float = Field(0.05, ge=0, le=1)  # after NMS
    nms: NmsMethod = "matrix"


class Cells(NamedTuple):
    """Of the grids."""

    number: Tensor  # among all
    level: Tensor
    row: Tensor
    column: Tensor


class Branch(nn.Module, ABC):
    names: tuple[str, ...]  # of its outputs

    @abstractmethod
    def forward(self, maps: Sequence[Tensor], grids: Sequence[Tensor]) -> Tensors:
        """`grids` are the features, with coordinates, at each grid's size."""

    @abstractmethod
    def masks(self, outputs: Sequence[Tensor], cells: Cells, size: Size, fixed: bool) -> Tensor:
        """[K, h, w] probabilities, from one image's outputs."""


class DynamicBranch(Branch):
    """Each cell predicts a 1x1 kernel for one map of features."""

    names = ("kernels", "features")

    def __init__(self, config: SoloConfig) -> None:
        super().__init__()
        norm, width = config.group_norm, config.feature_width
        self.tower = Tower(config.channels + 2, config.width, config.mask_convs, norm)
        self.kernels = output(config.width, config.kernel_size)
        count = 4 if config.pyramid == "p2" else 3
        self.levels = nn.ModuleList(
            Tower(config.channels + 2 * (level == count - 1), width, max(level, 1), norm) for level in range(count)
        )
        self.fused = Tower(width, width, config.feature_convs, norm)
        self._upsamples = config.pyramid != "p2"
        self.outlet = unit(width, config.kernel_size, norm, 3 if self._upsamples else 1)

    def forward(self, maps: Sequence[Tensor], grids: Sequence[Tensor]) -> Tensors:
        total = self.levels[0](maps[0])
        for level in range(1, len(self.levels)):
            hidden = with_coordinates(maps[level]) if level == len(self.levels) - 1 else maps[level]
            for step, layer in enumerate(self.levels[level].children(), 1):
                hidden = resize(layer(hidden), maps[level - step].shape[2:])
            total = total + hidden
        total = self.fused(total)
        features = self.outlet(resize(total, [2 * side for side in total.shape[2:]]) if self._upsamples else total)
        return by_cell([self.kernels(self.tower(grid)) for grid in grids]), features.permute(0, 2, 3, 1)

    def masks(self, outputs: Sequence[Tensor], cells: Cells, size: Size, fixed: bool) -> Tensor:
        kernels, features = outputs
        logits = kernels[cells.number] @ features.flatten(0, 1).T
        return logits.float().sigmoid().unflatten(1, features.shape[:2])


class StaticBranch(Branch):
    """A channel for each cell or, if decoupled, one for each row and each column, which are multiplied."""

    def __init__(self, config: SoloConfig) -> None:
        super().__init__()
        self._grids, self._is_plain = config.grids, config.head == "plain"
        axes = ("cells",) if self._is_plain else ("rows", "columns")
        self.names = tuple(f"{axis}{level}" for axis in axes for level in range(5))
        self.towers = nn.ModuleList(
            Tower(config.channels + 2, config.width, config.mask_convs, config.group_norm) for _ in axes
        )
        self.outlets = nn.ModuleList(
            output(config.width, side * side, 1, -4) if self._is_plain else output(config.width, side, 3, -1)
            for _ in axes
            for side in config.grids
        )

    def forward(self, maps: Sequence[Tensor], grids: Sequence[Tensor]) -> Tensors:
        # With three maps, the finest serves one grid and the others two each.
        sources = range(5) if len(maps) == 5 else (0, 1, 1, 2, 2)
        located = [with_coordinates(each) for each in maps]
        hidden = [[tower(each) for each in located] for tower in self.towers]
        inputs = (levels[source] for levels in hidden for source in sources)
        return tuple(outlet(each) for outlet, each in zip(self.outlets, inputs, strict=True))

    def masks(self, outputs: Sequence[Tensor], cells: Cells, size: Size, fixed: bool) -> Tensor:
        def read(maps: Sequence[Tensor], channels: list[Tensor]) -> Tensor:
            logits = torch.zeros(len(cells.level), 1, *size, device=cells.level.device)
            for level, (each, channel) in enumerate(zip(maps, channels, strict=True)):
                is_own = cells.level == level
                if fixed:
                    chosen = resize(each[channel * is_own, None].float(), size)
                    logits = torch.where(is_own[:, None, None, None], chosen, logits)
                elif is_own.any():
                    logits[is_own] = resize(each[channel[is_own], None].float(), size).float()
            return logits[:, 0].sigmoid()

        if self._is_plain:
            return read(outputs, [cells.row * side + cells.column for side in self._grids])
        return read(outputs[:5], [cells.row] * 5) * read(outputs[5:], [cells.column] * 5)
