"""What every backend provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import ClassVar

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from instseg_ros.core.framing import Framing, Size
from instseg_ros.nn.stage import Calibration, Stage, StageCall
from instseg_ros.ops.warp import resize


@dataclass(frozen=True)
class Build:
    """One stage to compile."""

    name: str
    stage: Stage
    calibration: Calibration
    key: str  # changes whenever the stage's weights, code or shapes do
    example_inputs: Callable[[], tuple[Tensor, ...]]  # costly, and not needed for a cached engine


class Backend(ABC):
    """Constructing one raises BackendError if this machine cannot run it."""

    name: ClassVar[str]
    precisions: ClassVar[tuple[str, ...]]  # fastest first
    takes_crops: ClassVar[bool] = False  # see `Stage`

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

    def running(self) -> AbstractContextManager[None]:
        """Wraps the work on each frame."""
        return nullcontext()

    def prepare(self, bgr: Tensor, size: Size, may_round: bool = False) -> Tensor:
        """Stretch a uint8 frame on this device to the stages' [1, height, width, 3] RGB input."""
        if self.device.type == "cpu" and (may_round or self.precision != "fp32"):
            # Resizing bytes reads only the pixels that it needs, so a large frame costs little more.
            rgb = cv2.cvtColor(cv2.resize(bgr.numpy(), size[::-1]), cv2.COLOR_BGR2RGB)
            return torch.from_numpy(rgb[None].astype(np.float32)).to(self.dtype)
        return (
            resize(bgr[None].permute(0, 3, 1, 2).float(), size).permute(0, 2, 3, 1).flip(3).to(self.dtype).contiguous()
        )

    def frame(self, bgr: Tensor, framing: Framing, may_round: bool) -> Tensor:
        """`prepare`, with any padding."""
        image = self.prepare(bgr, framing.resized, may_round)
        if framing.resized == framing.size:
            return image
        padded = torch.stack([image.new_full((1, *framing.size), value) for value in framing.fill], 3)
        (top, left), (height, width) = framing.corner, framing.resized
        padded[:, top : top + height, left : left + width] = image
        return padded
