"""What users may set for a run, and what follows from that and the data."""

import math
from typing import Literal, NamedTuple

from pydantic import Field, model_validator

from instseg_ros.core.config import StrictModel

_FEW_IMAGES = 500
RELEARNING_RATE = 0.5
_DEFAULT_EPOCHS, _MIN_STEPS = 12, 300


class Training(StrictModel):
    epochs: float = Field(
        0.0,
        ge=0,
        le=1e6,
        description=f"Passes over the data. 0 takes {_DEFAULT_EPOCHS}, and at least {_MIN_STEPS} steps.",
    )
    batch_size: int = Field(8, ge=1, le=4096, description="Images in a step, over all processes.")
    learning_rate: float = Field(0.0, ge=0, description="The peak rate. 0 takes the recipe's.")
    recipe: Literal["aligned", "paper"] = Field("aligned", description="aligned, or the slower-learning paper.")
    freeze: Literal["auto", "trunk", "backbone", "none"] = Field(
        "auto",
        description=f"What does not learn: trunk (the backbone and the FPN; of YOLACT's, the laterals), backbone or "
        f"none. auto is trunk below {_FEW_IMAGES} images, and backbone from there.",
    )
    backbone_rate: float = Field(
        0.1,
        gt=0,
        le=1,
        description=f"An unfrozen YOLACT backbone's share of the rate. From {RELEARNING_RATE}, its norms learn too.",
    )
    start: Literal["model", "trunk", "backbone"] = Field(
        "model", description="Start from the whole model, or put its layout on another's trunk or backbone."
    )
    teacher: str = Field("", description="A larger YOLACT with the same classes, to learn from beside the labels.")
    input_size: int = Field(0, ge=0, le=2048, description="The network's input, in pixels. 0 keeps the model's.")
    classes: str = Field("", description="Comma-separated class names, or a .txt file of them. Empty takes all.")
    stuff: str = Field("", description="Likewise, a panoptic model's stuff. Empty takes what a COCO file marks so.")
    feature_cache: str = Field("", description="A folder that keeps a frozen trunk's features for later runs.")
    mosaic: float = Field(0.6, ge=0, le=1, description="The first share of the run, with mosaics and pasted objects.")
    flip: bool = Field(True, description="Whether to mirror images. Say no if a mirror image is another class.")
    val_share: float = Field(0.15, ge=0, lt=1, description="The share of images to hold out, unless --val is given.")
    flow_steps: int = Field(-1, ge=-1, description="Steps to fit flow weights for. -1 chooses; 0 fits none.")
    seed: int = Field(0, ge=0, description="For the split and every random choice.")

    @model_validator(mode="after")
    def _check(self) -> "Training":
        if self.start == "backbone" and self.freeze == "trunk":
            raise ValueError("--start backbone makes new laterals, which --freeze trunk would leave untrained")
        if 0 < self.input_size < 64:
            raise ValueError("--input-size must be at least 64")
        return self

    @property
    def sides(self) -> dict[str, int]:
        """They differ by a multiple of the coarsest stride, so that both have the same offsets from priors."""
        size = self.input_size
        return {"input_size": size, "short_side": size - size // 512 * 128} if size else {}


class Plan(NamedTuple):
    steps: int
    batch_size: int
    learning_rate: float
    recipe: str
    freeze: str
    backbone_rate: float
    from_backbone: bool
    mosaic: float
    showings: int  # of each view
    seed: int


def make_plan(settings: Training, images: int, default_rate: float, on_gpu: bool) -> Plan:
    steps = math.ceil((settings.epochs or _DEFAULT_EPOCHS) * images / settings.batch_size)
    is_small, from_backbone = images < _FEW_IMAGES, settings.start == "backbone"
    keeps_trunk = settings.start == "trunk" or (is_small and not from_backbone)
    freeze = settings.freeze if settings.freeze != "auto" else "trunk" if keeps_trunk else "backbone"
    return Plan(
        steps=steps if settings.epochs else max(steps, _MIN_STEPS),
        batch_size=settings.batch_size,
        learning_rate=settings.learning_rate or default_rate,
        recipe=settings.recipe,
        freeze=freeze,
        backbone_rate=settings.backbone_rate,
        from_backbone=from_backbone,
        mosaic=settings.mosaic,
        showings=1 if on_gpu or freeze == "none" else 4 if is_small or settings.teacher else 2,
        seed=settings.seed,
    )
