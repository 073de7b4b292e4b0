"""User settings, declared once for the Python API, the command line and ROS parameters."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field, ValidationError, field_validator

from instseg_ros.core.config import StrictModel
from instseg_ros.core.errors import InputError, describe_invalid
from instseg_ros.core.images import MAX_SIDE

DEFAULT_KEYFRAME_INTERVAL = 5
MAX_KEYFRAME_INTERVAL = 100
DEFAULT_MAX_POINTS = 1000
MAX_CAMERAS = 32
MAX_STEP_BACK = 0.5  # seconds; a stamp that is earlier by more is a jump in time, not a frame out of order

Settings = TypeVar("Settings", bound=StrictModel)


def _split(given: object) -> object:
    names = given.split(",") if isinstance(given, str) else given or ()
    if isinstance(names, list | tuple | set):
        return tuple(str(name).strip() for name in names if str(name).strip())
    return names


Names = Annotated[tuple[str, ...], BeforeValidator(_split)]


class ModelChoice(StrictModel):
    model: str = Field("yolactedge", description="A model's name, or a YAML, .safetensors or .onnx file.")
    weights: str = Field("", description="A weights file or hub name. Empty takes the model's own.")


class BackendChoice(StrictModel):
    backend: str = Field("auto", description="auto, tensorrt, openvino or torch.")
    precision: str = Field("auto", description="auto, int8, fp16, bf16 or fp32.")


class Streaming(StrictModel):
    keyframe_interval: int = Field(
        DEFAULT_KEYFRAME_INTERVAL,
        ge=1,
        le=MAX_KEYFRAME_INTERVAL,
        description="At least every this many frames runs in full. 1 turns propagation off.",
    )


class Selection(StrictModel):
    score_threshold: float = Field(0.3, ge=0, le=1, description="Instances must score above this.")
    max_detections: int = Field(100, ge=1, le=1000, description="The most instances in one result.")
    classes: Names = Field((), description="Class names to keep, comma-separated. Empty keeps all.")

    def min_scores(self, class_names: Sequence[str]) -> list[float]:
        """The score that each class must beat. No score beats 1."""
        wanted = find_classes(self.classes, class_names)
        return [self.score_threshold if label in wanted or not wanted else 1.0 for label in range(len(class_names))]


class Masking(StrictModel):
    mask_classes: Names = Field((), description="The classes in ~/mask, comma-separated. Empty takes all.")
    mask_margin: int = Field(0, ge=0, le=200, description="Pixels by which ~/mask reaches past its objects.")
    mask_inverted: bool = Field(False, description="true makes ~/mask 0 on objects and 255 elsewhere.")


class Locating(StrictModel):
    depth_tolerance: float = Field(0.02, ge=0, le=1, description="The most seconds between paired stamps.")
    depth_frame: str = Field("", description="A frame_id, besides the image's, that registered depth may carry.")
    image_geometry: Literal["auto", "raw", "rectified"] = Field(
        "auto", description="raw, rectified or auto, which is rectified if the image topic's name has `rect`."
    )
    max_points: int = Field(
        DEFAULT_MAX_POINTS, ge=50, le=100_000, description="About the most depth pixels to read for one object."
    )


class CameraNode(Locating, Masking, BackendChoice, ModelChoice):
    """What every node that serves a model takes."""

    reliability: Literal["auto", "reliable", "best_effort"] = Field(
        "auto", description="Of the subscriptions: auto (the camera's), reliable or best_effort."
    )
    autostart: bool = Field(True, description="false leaves the node unconfigured, for a lifecycle manager.")


class NodeSettings(Streaming, Selection, CameraNode):
    cameras: Names = Field((), description="Names for several cameras, comma-separated. Empty takes one.")
    batching: Literal["auto", "always", "never"] = Field(
        "auto", description="Whether waiting cameras share one run: always, never or auto, which is on a GPU."
    )

    @field_validator("cameras")
    @classmethod
    def _check_cameras(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if len(names) > MAX_CAMERAS or len(set(names)) < len(names):
            raise ValueError(f"give at most {MAX_CAMERAS} names, each once")
        if unfit := [name for name in names if not re.fullmatch(r"[A-Za-z]\w{0,63}", name, re.ASCII)]:
            raise ValueError(f"{unfit[0]!r} is not a name such as front_left; give topics by remapping NAME/image")
        return names


class TrackerChoice(ModelChoice):
    model: str = Field("frtm", description="A tracker's name, a YAML file or a .safetensors checkpoint.")


class Seeding(StrictModel):
    seed_model: str = Field(
        "", description="A tracker, such as sam2, that turns boxes and clicks into masks. Empty leaves that to model."
    )


class Tracking(StrictModel):
    max_objects: int = Field(16, ge=1, le=64, description="The most tracks at once, not counting lost ones.")
    patience: int = Field(90, ge=0, le=100_000, description="A track that is unseen for more frames than this is lost.")
    online_updates: bool = Field(True, description="Whether tracks go on learning how their objects look.")


class TrackerNodeSettings(Tracking, Seeding, TrackerChoice, CameraNode):
    history: float = Field(5.0, ge=0, le=60, description="Seconds of frames to keep, for seeds that arrive late.")
    image_width: int = Field(
        640, ge=1, le=MAX_SIDE, description="With image_height, what to build engines for at start."
    )
    image_height: int = Field(480, ge=1, le=MAX_SIDE, description="Images of another shape wait for their own engines.")


def find_class(name: str, class_names: Sequence[str]) -> list[int]:
    """The label of that exact name or, failing that, those that differ from it in letter case alone."""
    if name in class_names:
        return [class_names.index(name)]
    return [label for label, known in enumerate(class_names) if known.casefold() == name.casefold()]


def find_classes(names: Sequence[str], class_names: Sequence[str]) -> set[int]:
    if unknown := [name for name in names if not find_class(name, class_names)]:
        raise InputError(f"the model has no class {unknown[0]!r}; it has: {', '.join(class_names)}")
    return {label for name in names for label in find_class(name, class_names)}


def part(settings: StrictModel, *kinds: type[StrictModel]) -> dict[str, Any]:
    """The values of those fields that `kinds` have."""
    return settings.model_dump(include={name for kind in kinds for name in kind.model_fields})


def validate(kind: type[Settings], values: dict[str, Any]) -> Settings:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise InputError(describe_invalid(error)) from error


def add_options(parser: ArgumentParser, *kinds: type[StrictModel]) -> None:
    for name, field in (item for kind in kinds for item in kind.model_fields.items()):
        default = "" if field.default == () else field.default
        parser.add_argument(
            f"--{name.replace('_', '-')}",
            type=str if isinstance(default, bool) else type(default),  # pydantic reads true, yes, false and no
            default=default,
            help=f"{field.description} Default: {default}" if default not in ("", 0, -1) else field.description,
        )


def read_options(arguments: Namespace, *kinds: type[StrictModel]) -> dict[str, Any]:
    chosen = (validate(kind, {name: getattr(arguments, name) for name in kind.model_fields}) for kind in kinds)
    return {name: value for settings in chosen for name, value in settings}
