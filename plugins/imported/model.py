"""What imported families share: the file's graph is their `network` stage."""

import hashlib
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from onnx import ModelProto
from torch import Tensor

from instseg_ros.backends.onnx_stage import OnnxStage
from instseg_ros.core.config import ModelConfig
from instseg_ros.core.framing import Size
from instseg_ros.models.base import Model, Stages, Tensors
from instseg_ros.nn.stage import Stage

from .graph import IMAGE, Dimensions, with_size, wrap

Fields = dict[str, Any]


class ImportedModel(Model):
    expected: ClassVar[str]  # the outputs, in words

    def __init__(self, config: ModelConfig, file: ModelProto, size: Size, outputs: Mapping[str, Dimensions]) -> None:
        """The file takes images of `size`. `outputs` are those that `recognise` chose, in its order."""
        super().__init__(config)
        self.file, self.size, self._outputs = file, size, outputs
        # Engines are cached by a network's tensors, and this stands for the file's.
        self.register_buffer("digest", torch.tensor(list(hashlib.sha256(file.SerializeToString()).digest())))

    @staticmethod
    @abstractmethod
    def recognise(outputs: Mapping[str, Dimensions], size: Size) -> tuple[str, ...]:
        """The names of the outputs that `decode` takes, or none if they are not this family's."""

    @staticmethod
    @abstractmethod
    def describe(metadata: Mapping[str, str], shapes: list[Dimensions], given: Fields) -> Fields:
        """The config of a recognised file, with the user's `given` fields. Raises ValueError with a reason."""

    @abstractmethod
    def comparable(self, *outputs: Tensor) -> dict[str, Tensor]:
        """See `Stage.comparable`."""

    def input_shape(self, frame: Size, exact: bool) -> Size:
        return self.size

    def sized(self, size: Size) -> ModelProto:
        """A copy of the file's graph, for a size from `input_shape`."""
        return with_size(self.file, size)

    def stages(self) -> dict[str, Stage]:
        outputs = {f"served_{name}": (name, len(shape)) for name, shape in self._outputs.items()}

        def graph(size: Size) -> ModelProto:
            wrap(model := self.sized(size), self.config, outputs)
            return model

        return {"network": OnnxStage(self, graph, IMAGE, tuple(outputs), self.comparable)}

    def step(self, stages: Stages, images: Tensor, memory: Tensors, lazy: bool) -> tuple[Tensors, Tensors]:
        if len(images) == 1:
            return self.step_one(stages, images, lazy), ()
        # An export takes one image, and an engine's next run overwrites its results.
        runs = [[output.clone() for output in self.step_one(stages, image, lazy)] for image in images.split(1)]
        return tuple(map(torch.cat, zip(*runs, strict=True))), ()

    def step_one(self, stages: Stages, image: Tensor, lazy: bool) -> Tensors:
        return stages["network"](image)


def soft_masks(logits: Tensor) -> Tensor:
    """Both tools resize logits, not probabilities. This tangent of the sigmoid puts edges where theirs are."""
    return (logits / 4).add_(0.5)


def corners(boxes: Tensor) -> Tensor:
    """From [N, 4] centres and sizes."""
    return torch.cat((boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2), 1)
