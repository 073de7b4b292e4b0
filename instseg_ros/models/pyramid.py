"""The base of families that put heads on a ResNet and a feature pyramid. `instseg train` trains any of them."""

import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal, NamedTuple, cast

from pydantic import Field
from torch import Tensor

from instseg_ros.core.config import ModelConfig
from instseg_ros.core.framing import Size
from instseg_ros.models.base import Model, Query, Stages, Tensors
from instseg_ros.nn.backbones import BACKBONES, ResNet
from instseg_ros.nn.fpn import NearestPyramid, StarterPyramid
from instseg_ros.nn.stage import Stage
from instseg_ros.ops.losses import Sums, Targets
from instseg_ros.ops.nms import NmsMethod, Suppression, best_first


class PyramidConfig(ModelConfig):
    backbone: Literal["resnet18", "resnet50", "resnet101"] = "resnet50"
    early_stride: bool = False  # see `ResNet.stride_early`
    pyramid: Literal["starter", "p2", "p3"] = "starter"
    pooled_context: bool = False  # adds C5's mean to its lateral, unless the pyramid is the starter's
    channels: int = Field(256, ge=8, le=1024)
    group_norm: bool = False  # in the heads
    candidate_score: float = Field(0.05, ge=0, le=1)
    candidates: int = Field(500, ge=1, le=3000)
    nms: NmsMethod = "hard"
    nms_iou: float = Field(0.5, gt=0, le=1)

    def suppression(self, limit: int, fixed: bool) -> Suppression:
        return Suppression(self.nms, self.nms_iou, self.candidates, limit, fixed)


class Levels(NamedTuple):
    """Each list starts at `PyramidModel.strides[0]`, and halves."""

    maps: Sequence[Tensor]  # for masks: three or more
    features: Sequence[Tensor]  # for finding objects: five
    deepest: Tensor  # C5

    @classmethod
    def of(cls, tensors: Sequence[Tensor]) -> "Levels":
        """From what `PyramidModel.trunk` gives."""
        return cls(tensors[:-6] or tensors[:-1], tensors[-6:-1], tensors[-1])


class Lesson(NamedTuple):
    """What a batch should give."""

    targets: Sequence[Targets]
    size: Size  # of the input
    aligned: bool  # whether scores should estimate IoU, rather than follow the paper
    together: bool = False  # whether `ops.losses.each_view` should batch the views, as suits a GPU


class PyramidModel(Model):
    config: PyramidConfig
    published_names: ClassVar[Mapping[str, str]] = {}  # patterns in the authors' tensor names, and their replacements

    def __init__(self, config: PyramidConfig) -> None:
        super().__init__(config)
        self.backbone = cast(ResNet, BACKBONES[config.backbone]())
        if config.early_stride:
            self.backbone.stride_early()
        self.strides = [(4 if config.pyramid == "p2" else 8) << level for level in range(5)]
        widths = (self.backbone.c2_channels, *self.backbone.channels)[config.pyramid != "p2" :]
        self.fpn = (
            StarterPyramid(widths, config.channels)
            if config.pyramid == "starter"
            else NearestPyramid(widths, config.channels, config.pooled_context)
        )

    @property
    @abstractmethod
    def output_names(self) -> tuple[str, ...]:
        """One for each tensor from `heads`."""

    @abstractmethod
    def heads(self, levels: Levels) -> Tensors:
        """The rest of the stage that takes the image. Each output has the batch first."""

    @abstractmethod
    def losses(self, levels: Levels, lesson: Lesson) -> list[Sums]:
        """For each view. Convolutions and matrix products may run in half precision."""

    def class_rows(self) -> dict[str, list[str]]:
        """By layer, the class that each output channel is for, so that fine-tuning keeps those that match."""
        return {"classifier": list(self.config.class_names)}

    @classmethod
    def adopt_published(cls, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        def rename(name: str) -> str:
            for published, ours in cls.published_names.items():
                name = re.sub(published, ours, name)
            return re.sub(r"^backbone\.layer(\d)", lambda found: f"backbone.layers.{int(found[1]) - 1}", name)

        return {rename(name): tensor for name, tensor in tensors.items()}

    def backbone_levels(self, image: Tensor) -> Tensors:
        return tuple(self.backbone.levels(self.normalise(image))[self.config.pyramid != "p2" :])

    def pyramid(self, *levels: Tensor) -> Tensors:
        return *self.fpn(*levels), levels[-1]

    def trunk(self, image: Tensor) -> Tensors:
        return self.pyramid(*self.backbone_levels(image))

    def network(self, image: Tensor) -> Tensors:
        return self.heads(Levels.of(self.trunk(image)))

    def stages(self) -> dict[str, Stage]:
        return {"network": Stage(self, self.network, ("image",), self.output_names)}

    def step(self, stages: Stages, images: Tensor, memory: Tensors, lazy: bool) -> tuple[Tensors, Tensors]:
        return stages["network"](images), ()


def passing(scores: Tensor, labels: Tensor, query: Query, floor: float) -> tuple[Tensor, Tensor]:
    """The best scores that pass the query, and their rows. Where shapes are fixed, the others become padding."""
    return best_first(scores * (scores > query.min_scores[labels].clamp(min=floor)), query.limit, query.fixed)
