"""FRTM's trained part: a frozen ResNet and the refiner."""

from typing import Literal, cast

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from instseg_ros.core.config import ModelConfig
from instseg_ros.models.base import Stages, Tensors
from instseg_ros.models.tracking import Engine, TrackerModel, Tracks
from instseg_ros.nn.backbones import BACKBONES, ResNet
from instseg_ros.nn.flow import halve
from instseg_ros.nn.stage import Stage

from .refiner import LEVELS, Refiner
from .tracks import FrtmTracks, Schedule

_EMBEDDED = 256


class FrtmConfig(ModelConfig):
    backbone: Literal["resnet18", "resnet50", "resnet101"]
    kind: Literal["published", "light"] = "published"
    width: int = Field(64, ge=8, le=256)  # of the refiner
    target_channels: int = Field(96, ge=1, le=512)
    fit_iterations: tuple[PositiveInt, ...] = Field((5, 10, 10, 10, 10), min_length=1)
    update_iterations: PositiveInt = 10
    update_interval: PositiveInt = 8
    memory_size: int = Field(80, ge=6, le=1000)
    memory_rate: float = Field(0.1, gt=0, lt=1)


class Frtm(TrackerModel):
    config_class = FrtmConfig
    config: FrtmConfig

    def __init__(self, config: FrtmConfig) -> None:
        super().__init__(config)
        self.is_light = config.kind == "light"
        self.backbone = backbone = cast(ResNet, BACKBONES[config.backbone]())
        self.refiner = Refiner((backbone.c2_channels, *backbone.channels), config.width, self.is_light)
        if self.is_light:
            self.embed = nn.Conv2d(sum(backbone.channels[:2]), _EMBEDDED, 1)

    def stages(self) -> dict[str, Stage]:
        hint_readers = tuple(f"refiner.TSE.{level}.transform.0" for level in LEVELS[1:])
        return {
            "features": Stage(self, self.features, ("image",), ("appearance", *LEVELS), ("embed",)),
            "refine": Stage(self, self.refine, ("hints", *LEVELS), ("logits",), ("refiner.CAB", *hint_readers)),
        }

    def frozen_levels(self, image: Tensor) -> Tensors:
        """What target models read, and then C2 to C5."""
        levels = self.backbone.levels(self.normalise(image))
        return self.embed(self.embedded_from(levels)) if self.is_light else levels[2], *levels

    @staticmethod
    def embedded_from(levels: list[Tensor]) -> Tensor:
        """C3 adds colour and texture to what C4 knows, which tells two things of one kind apart."""
        return torch.cat((halve(levels[1]), levels[2]), 1)

    def features(self, image: Tensor) -> Tensors:
        appearance, *levels = self.frozen_levels(image)
        return appearance, *(level.permute(0, 2, 3, 1) for level in self.refiner.reduce(levels))

    def refine(self, hints: Tensor, *reduced: Tensor) -> Tensors:
        """`hints` holds the target model's scores and, for a light refiner, the last mask. Both are at stride 16."""
        size = 4 * int(reduced[0].shape[1]), 4 * int(reduced[0].shape[2])
        return (self.refiner(hints, [level.permute(0, 3, 1, 2) for level in reduced], size),)

    def exercise(self, stages: Stages, first: Tensor, second: Tensor) -> None:
        appearance, *reduced = stages["features"](first)
        # An object at the centre, with scores that overshoot as a fitted model's do.
        ys, xs = (torch.linspace(-1, 1, cells, device=first.device) for cells in appearance.shape[2:])
        blob = (2.5 - 4 * torch.hypot(ys[:, None], xs)).clamp(-0.2, 1.3)
        hints = torch.stack((blob, blob.clamp(0, 1)))[None, : 1 + self.is_light]
        stages["refine"](hints.to(appearance.dtype), *reduced)

    def working_size(self, height: int, width: int) -> tuple[int, int]:
        """The short side is `short_side` if that is set, and the area at most `input_size` squared."""
        wanted = (self.config.short_side or min(height, width)) / min(height, width)
        scale, step = min(wanted, self.config.input_size / (height * width) ** 0.5), 32 if self.is_light else 4
        return max(round(height * scale / step) * step, 32), max(round(width * scale / step) * step, 32)

    def tracks(self, engine: Engine, learns: bool, patience: int) -> Tracks:
        schedule = Schedule(**self.config.model_dump(include=set(Schedule._fields)))
        return FrtmTracks(engine, schedule, self.is_light, learns, patience)
