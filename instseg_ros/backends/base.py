"""What every backend provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from instseg_ros.core.images import Image
from instseg_ros.nn.stage import Calibration, Stage, StageCall
from instseg_ros.ops.warp import resize


@dataclass(frozen=True)
class Build:
    """One stage to compile."""

    stage: Stage
    calibration: Calibration
    key: str  # changes whenever the stage's weights, code or shapes do
    example_inputs: Callable[[], tuple[Tensor, ...]]  # costly, and not needed for a cached engine


class Backend(ABC):
    """Constructing one raises BackendError if this machine cannot run it."""

    name: ClassVar[str]
    precisions: ClassVar[tuple[str, ...]]

    def __init__(self, precision: str, device: str = "cpu", dtype: torch.dtype = torch.float32) -> None:
        self.precision = precision
        self.device = torch.device(device)
        self.dtype = dtype  # of the stages' inputs and outputs

    def adapt(self, model: nn.Module) -> nn.Module:
        """The model whose stages to compile. The one given is left as it is."""
        return model

    @abstractmethod
    def compile(self, build: Build) -> StageCall:
        """The returned call may reuse its output buffers, so its results last only until its next call."""

    def upload(self, bgr: Image, size: tuple[int, int]) -> Tensor:
        """Stretch a frame to the stages' [1, height, width, 3] RGB input."""
        frame = torch.asarray(bgr, device=self.device, copy=True)[None].permute(0, 3, 1, 2)
        return resize(frame.float(), size).permute(0, 2, 3, 1).flip(3).to(self.dtype).contiguous()
