"""The interface between a model family and everything that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cache
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from instseg_ros.core.config import ModelConfig
from instseg_ros.core.framing import Framing, Size, fit_within
from instseg_ros.nn.stage import Stage, StageCall

Tensors = tuple[Tensor, ...]
Stages = Mapping[str, StageCall]
_PADDING_STEP = 32  # the backbone's stride
_COARSE_PADDING_STEP = 160  # so that a folder of photos needs few engines


class Query(NamedTuple):
    size: tuple[int, int]  # of the network's input
    min_scores: Tensor  # what each class must beat
    limit: int  # the most instances
    fixed: bool = False  # for a CUDA graph: no shape or branch may depend on a tensor's values
    lazy_stages: Stages | None = None  # given if `step` was lazy


class Prediction(NamedTuple):
    """One image's result on the backend's device, in any order. Rows that score 0 are padding.

    A panoptic model lists its instances first, best first, and then its segments. A stuff segment's label follows the
    class labels. A thing segment's is the number of all labels plus its instance's row.
    """

    scores: Tensor  # [N]
    labels: Tensor  # [N]
    boxes: Tensor  # [N, 4], as shares of the input's width and height
    masks: Tensor  # [N, h, w] probabilities over the whole input, at any resolution
    checksum: Tensor  # not finite if the network's output was not, or was the same everywhere
    # How badly the warp explains the whole frame, and the instances: 0 on a keyframe, about 1 after a cut.
    warp_errors: Tensor  # [2]
    memory: Tensors = ()  # of fixed shapes; a keyframe's is added to the memory from `step`


def make_prediction(scores: Tensor, labels: Tensor, boxes: Tensor, masks: Tensor, logits: Tensor) -> Prediction:
    """For a model that does not propagate. `logits` is any output of the network that varies over an image."""
    checksum = (logits.sum() + boxes.sum() + masks.sum()) / (logits.amax() - logits.amin())
    return Prediction(scores, labels, boxes, masks, checksum, checksum.new_zeros(2))


class Network(nn.Module, ABC):
    """Weights, and the fixed-shape stages that use them: all that loading and compiling need."""

    config_class: ClassVar[type[ModelConfig]]
    doubtful_precisions: ClassVar[tuple[str, ...]] = ()  # used only when they are named

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config

    @abstractmethod
    def stages(self) -> dict[str, Stage]:
        """The parts that backends compile."""

    @abstractmethod
    def exercise(self, stages: Stages, first: Tensor, second: Tensor) -> None:
        """Run every stage on inputs like real ones, given two frames of one scene."""

    @classmethod
    def adopt_published(cls, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Give our names to the tensors of a checkpoint as the model's authors saved it."""
        return tensors

    def input_shape(self, frame: Size, exact: bool) -> Size:
        """The stages' input size for such frames. If `exact`, it is the one that the model's authors use."""
        if self.config.letterbox:
            step = _PADDING_STEP if exact else _COARSE_PADDING_STEP
            height, width = (-(-side // step) * step for side in fit_within(frame, self._limits(frame)))
            return height, width
        return (self.config.input_size, self.config.input_size) if exact else self._limits(frame)

    def framing(self, frame: Size, size: Size) -> Framing:
        """Where such a frame goes in an input of that size."""
        if self.config.letterbox:
            return Framing(size, fit_within(frame, size, self._limits(frame)), fill=self.config.pixel_mean)
        return Framing(size, size)

    def _limits(self, frame: Size) -> Size:
        long, short = self.config.input_size, self.config.short_side or self.config.input_size
        return (long, short) if frame[0] > frame[1] else (short, long)

    def normalise(self, images: Tensor) -> Tensor:
        """From [N, H, W, 3] RGB between 0 and 255 to a backbone's input."""
        mean, std = _statistics(self.config.pixel_mean, self.config.pixel_std, images.device, images.dtype)
        return (images.permute(0, 3, 1, 2) - mean) / std


class Model(Network):
    """A network that finds instances, and the glue between its stages."""

    @property
    def resizes_twice(self) -> bool:
        """Whether its authors resize masks to the input and then to the frame, which fp32 on a CPU then follows."""
        return False

    @property
    def warp_limit(self) -> float | None:
        """The instances' warp error past which a new keyframe is due, or None if the model cannot propagate."""
        return None

    @abstractmethod
    def step(self, stages: Stages, images: Tensor, memory: Tensors, lazy: bool) -> tuple[Tensors, Tensors]:
        """Run a batch of [H, W, 3] RGB images from 0 to 255, in full or else from a keyframe's `memory`.

        Return the outputs to decode and, for a keyframe, its memory. All have the batch first. If `lazy`,
        stages that take crops may be left for `decode` to run where they are needed.
        """

    @abstractmethod
    def decode(self, outputs: Tensors, query: Query) -> Prediction:
        """Find the instances in one image's outputs."""

    def exercise(self, stages: Stages, first: Tensor, second: Tensor) -> None:
        if memory := self.step(stages, first, (), False)[1]:
            self.step(stages, second, memory, False)


@cache
def _statistics(mean: tuple[float, ...], std: tuple[float, ...], device: torch.device, dtype: torch.dtype) -> Tensors:
    """Cached, because a CUDA graph cannot copy constants from the host."""
    return tuple(torch.tensor(rgb, dtype=dtype, device=device).view(1, 3, 1, 1) for rgb in (mean, std))
