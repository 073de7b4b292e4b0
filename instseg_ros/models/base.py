"""The interface between a model family and everything that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from instseg_ros.core.config import ModelConfig
from instseg_ros.nn.stage import Stage, StageCall

Memory = tuple[Tensor, ...]


class Prediction(NamedTuple):
    """One frame's result on the backend's device, best first. Rows that score 0 are padding."""

    scores: Tensor  # [N]
    labels: Tensor  # [N]
    boxes: Tensor  # [N, 4], as shares of the image's width and height
    masks: Tensor  # [N, h, w] probabilities over the whole image, at any resolution
    checksum: Tensor  # not finite if the network's output was not
    warp_error: Tensor  # 0 on a keyframe; about 1 when the keyframe has nothing in common with this frame
    memory: Memory  # what later frames need of this one; empty unless it is a keyframe


class Model(nn.Module, ABC):
    """Weights, the fixed-shape stages that use them, and the glue between those."""

    config_class: ClassVar[type[ModelConfig]]

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config

    @property
    def warp_limit(self) -> float | None:
        """The `warp_error` past which a new keyframe is due, or None if the model cannot propagate."""
        return None

    @abstractmethod
    def stages(self) -> dict[str, Stage]:
        """The parts that backends compile."""

    @abstractmethod
    def step(
        self, stages: Mapping[str, StageCall], image: Tensor, memory: Memory, min_scores: Tensor, limit: int
    ) -> Prediction:
        """Find at most `limit` instances that beat their class's entry in `min_scores`.

        `image` is [1, H, W, 3], RGB from 0 to 255, at the network's size. On CUDA this is captured as a
        graph, so there it must not read values back to the host.
        """

    @classmethod
    def adopt_published(cls, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Give our names to the tensors of a checkpoint as the model's authors saved it."""
        return tensors
