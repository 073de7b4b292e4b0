"""The interface between a model family and everything that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from instseg_ros.core.config import ModelConfig
from instseg_ros.nn.stage import Stage, StageCall

Tensors = tuple[Tensor, ...]
Stages = Mapping[str, StageCall]


class Query(NamedTuple):
    size: tuple[int, int]  # of the network's input
    min_scores: Tensor  # what each class must beat
    limit: int  # the most instances
    fixed: bool = False  # for a CUDA graph: no shape or branch may depend on a tensor's values
    lazy_stages: Stages | None = None  # given if `step` was lazy


class Prediction(NamedTuple):
    """One image's result on the backend's device, best first. Rows that score 0 are padding."""

    scores: Tensor  # [N]
    labels: Tensor  # [N]
    boxes: Tensor  # [N, 4], as shares of the image's width and height
    masks: Tensor  # [N, h, w] probabilities over the whole image, at any resolution
    checksum: Tensor  # not finite if the network's output was not, or was the same everywhere
    # How badly the warp explains the whole frame, and the instances: 0 on a keyframe, about 1 after a cut.
    warp_errors: Tensor  # [2]
    memory: Tensors = ()  # of fixed shapes; a keyframe's is added to the memory from `step`


class Model(nn.Module, ABC):
    """Weights, the fixed-shape stages that use them, and the glue between those."""

    config_class: ClassVar[type[ModelConfig]]

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config

    @property
    def warp_limit(self) -> float | None:
        """The instances' warp error past which a new keyframe is due, or None if the model cannot propagate."""
        return None

    @abstractmethod
    def stages(self) -> dict[str, Stage]:
        """The parts that backends compile."""

    @abstractmethod
    def step(self, stages: Stages, images: Tensor, memory: Tensors, lazy: bool) -> tuple[Tensors, Tensors]:
        """Run a batch of [H, W, 3] RGB images from 0 to 255, in full or else from a keyframe's `memory`.

        Return the outputs to decode and, for a keyframe, its memory. All have the batch first. If `lazy`,
        stages that take crops may be left for `decode` to run where they are needed.
        """

    @abstractmethod
    def decode(self, outputs: Tensors, query: Query) -> Prediction:
        """Find the instances in one image's outputs."""

    @classmethod
    def adopt_published(cls, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Give our names to the tensors of a checkpoint as the model's authors saved it."""
        return tensors
