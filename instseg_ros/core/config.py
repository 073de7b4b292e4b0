"""Model descriptions: the fields all families share, and the YAML files that hold them."""

from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, StringConstraints, model_validator

from instseg_ros.core.errors import ModelError
from instseg_ros.core.files import CONFIG

ClassName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class StrictModel(BaseModel):
    """A misspelt field is an error, not a silent default."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ModelConfig(StrictModel):
    """What a checkpoint needs besides its tensors. Each family adds its own fields."""

    family: str
    class_names: tuple[ClassName, ...] = Field(min_length=1, max_length=4096)
    category_ids: tuple[int, ...] | None = None  # for COCO results; labels plus one if absent
    stuff_names: tuple[ClassName, ...] = Field((), max_length=1024)  # a panoptic model's; their labels come next
    input_size: int = Field(550, ge=64, le=2048)
    # Below fp32, the input is this long on the image's shorter side, and `input_size` on the longer.
    short_side: int | None = Field(None, ge=64, le=2048)
    letterbox: bool = False  # keep proportions within those two sides, in any precision, and pad
    pixel_mean: tuple[float, float, float] = (123.68, 116.78, 103.94)  # RGB
    pixel_std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (58.40, 57.12, 57.38)

    @model_validator(mode="after")
    def _check_classes(self) -> "ModelConfig":
        if len({*self.class_names, *self.stuff_names}) != len(self.class_names) + len(self.stuff_names):
            raise ValueError("class_names holds a name twice, or one that is in stuff_names")
        if self.category_ids is not None and len(self.category_ids) != len(self.class_names):
            raise ValueError("category_ids and class_names differ in length")
        return self


def model_names() -> list[str]:
    return sorted(path.stem for path in (CONFIG / "models").glob("*.yaml"))


def read_model_file(model: str | Path) -> dict[str, Any]:
    """Read a named model's YAML, or a user's, merged over the named model that it `extends`."""
    path = _locate(str(model))
    try:
        fields = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise ModelError(f"cannot read model file {path}: {' '.join(str(error).split())}") from error
    if not isinstance(fields, dict):
        raise ModelError(f"model file {path} must hold `name: value` lines")
    fields = {name: value for name, value in fields.items() if value is not None}
    for name in ("weights", "backbone_weights"):
        if (weights := str(fields.get(name, ""))) and "://" not in weights:
            fields[name] = str(path.parent / Path(weights.replace("\\", "/")).expanduser())
    if (lender := fields.pop("classes_of", None)) is not None:
        named = _named(lender, path)
        fields = {name: named[name] for name in ("class_names", "category_ids") if name in named} | fields
    if (base := fields.pop("extends", None)) is None:
        return fields
    inherited = _named(base, path)
    if "class_names" in fields:
        inherited.pop("category_ids", None)
    return merge_fields(inherited, fields)


def _named(name: object, user: Path) -> dict[str, Any]:
    if str(name).lower() not in model_names():
        raise ModelError(f"{user} extends {name!r}, which is none of: {', '.join(model_names())}")
    return read_model_file(str(name))


def merge_fields(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Changing one entry of a nested group keeps the others."""
    groups = [name for name, value in changes.items() if isinstance(value, dict) and isinstance(base.get(name), dict)]
    return base | changes | {name: base[name] | changes[name] for name in groups}


def _locate(model: str) -> Path:
    if model.lower() in model_names():
        return CONFIG / "models" / f"{model.lower()}.yaml"
    if Path(model).suffix.lower() in (".yaml", ".yml"):
        return Path(model).expanduser()
    raise ModelError(
        f"unknown model {model!r}: give a YAML, .safetensors or .onnx file, or one of {', '.join(model_names())}. "
        "A .pth file goes in `weights`, with its layout's name as `model`"
    )
