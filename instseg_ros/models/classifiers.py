"""Backbones from image classifiers' files: torchvision's and timm's ResNets, and timm's MobileNetV2."""

import re
from pathlib import Path

from torch import Tensor

from instseg_ros.models.checkpoint import read_checkpoint

_STEM = {"conv_stem": "layers.0.0", "bn1": "layers.0.1"}
_FIRST_BLOCK = {"conv_dw": "0.0", "bn1": "0.1", "conv_pw": "1", "bn2": "2"}
_BLOCK = {"conv_pw": "0.0", "bn1": "0.1", "conv_dw": "1.0", "bn2": "1.1", "conv_pwl": "2", "bn3": "3"}


def read_classifier(path: Path, prefix: str = "") -> dict[str, Tensor]:
    """Under our names, without the layers past C5."""
    tensors = {name.removeprefix(prefix): tensor for name, tensor in read_checkpoint(path, prefix)[0].items()}
    rename = _in_mobilenet if "conv_stem.weight" in tensors else _in_resnet
    return {f"backbone.{ours}": tensor for name, tensor in tensors.items() if (ours := rename(name))}


def _in_resnet(name: str) -> str | None:
    return None if name.startswith("fc.") else re.sub(r"^layer(\d)", lambda n: f"layers.{int(n[1]) - 1}", name)


def _in_mobilenet(name: str) -> str | None:
    match name.split("."):
        case [layer, part] if layer in _STEM:
            return f"{_STEM[layer]}.{part}"
        case ["blocks", "0", "0", layer, part] if layer in _FIRST_BLOCK:
            return f"layers.1.0.conv.{_FIRST_BLOCK[layer]}.{part}"
        case ["blocks", "1" | "2" | "3" | "4" | "5" as stage, block, layer, part] if layer in _BLOCK:
            return f"layers.{int(stage) + 1}.{block}.conv.{_BLOCK[layer]}.{part}"
    return None
