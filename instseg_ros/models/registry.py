"""Finding a model family's class by name, without importing the others."""

from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

from instseg_ros.core.errors import ModelError
from instseg_ros.models.base import Network

_ENTRY_POINT_GROUP = "instseg_ros.families"
_IMPORTER = "imported"  # the plugin that tells a family from an ONNX file, not from a name


def model_class(family: str) -> type[Network]:
    """Each family's module names its class `MODEL`."""
    modules = {entry.name: entry.module for entry in entry_points(group=_ENTRY_POINT_GROUP)}
    plugins = import_module("instseg_plugins")
    modules |= {found.name: f"instseg_plugins.{found.name}" for found in iter_modules(plugins.__path__)}
    del modules[_IMPORTER]
    modules["yolact"] = "instseg_ros.models.yolact"
    if family not in modules:
        raise ModelError(f"unknown model family {family!r}; installed: {', '.join(sorted(modules))}")
    found: type[Network] = import_module(modules[family]).MODEL
    return found


def import_onnx(path: Path, fields: dict[str, Any]) -> Network:
    """The network in another tool's export. `fields` change its config."""
    network: Network = import_module(f"instseg_plugins.{_IMPORTER}.loading").load_onnx(path, fields)
    return network
