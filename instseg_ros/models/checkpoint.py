"""The checkpoint format: one safetensors file whose metadata describes the model."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from pydantic import Field, ValidationError
from torch import Tensor

from instseg_ros.core.config import StrictModel
from instseg_ros.core.errors import ModelError, describe_invalid, first_line
from instseg_ros.core.files import write_atomically
from instseg_ros.models.pickles import read_state_dict
from instseg_ros.nn.stage import Calibration

FORMAT_VERSION = 1
_METADATA_KEY = "instseg_ros"


class BackboneSource(StrictModel):
    """A frozen ResNet in torchvision's layout that the checkpoint refers to instead of holding."""

    weights: str
    prefix: str
    digest: str  # of those tensors, so that a changed hub file is refused


class Loan(StrictModel):
    """Tensors that a bundled checkpoint shares with another, which alone holds them."""

    weights: str
    names: dict[str, str]  # ours to the lender's
    digest: str


class Header(StrictModel):
    format_version: int = FORMAT_VERSION
    config: dict[str, Any]
    calibration: Calibration = Field(default_factory=dict)
    backbone: BackboneSource | None = None
    loan: Loan | None = None


class _Versioned(StrictModel, extra="ignore"):
    format_version: int


def read_checkpoint(path: Path, prefix: str = "") -> tuple[dict[str, Tensor], Header | None]:
    """Read our format, bare safetensors or a torch state dict. Only ours has a header. No code is run."""
    if path.suffix.lower() != ".safetensors":
        return {name: each for name, each in read_state_dict(path).items() if name.startswith(prefix)}, None
    try:
        with safetensors.safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get(_METADATA_KEY)
            # Copied out of the memory map, so that overwriting the file cannot change a running model.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys() if name.startswith(prefix)}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError) as error:
        raise ModelError(f"{path} is truncated, unreadable or not a safetensors file ({first_line(error)})") from error
    if text is None:
        return tensors, None
    try:
        if (version := _Versioned.model_validate_json(text).format_version) != FORMAT_VERSION:
            raise ModelError(f"{path} has format version {version}; this instseg_ros reads {FORMAT_VERSION}")
        return tensors, Header.model_validate_json(text)
    except ValidationError as error:
        raise ModelError(f"{path} has a damaged header: {describe_invalid(error)}") from error


def write_checkpoint(path: Path, tensors: Mapping[str, Tensor], header: Header) -> None:
    check_checkpoint_name(path)
    stored = {name: _narrowed(tensor.detach().cpu().contiguous()) for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(stored, {_METADATA_KEY: header.model_dump_json()}))


def check_checkpoint_name(path: Path) -> None:
    if path.suffix.lower() != ".safetensors":
        raise ModelError(f"a checkpoint's name must end in .safetensors, and {path} does not")


def _narrowed(tensor: Tensor) -> Tensor:
    """Half the bytes, where that loses nothing."""
    return tensor.half() if tensor.is_floating_point() and torch.equal(tensor.half().float(), tensor) else tensor


def digest_tensors(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].cpu().contiguous().numpy().data)
    return digest.hexdigest()
