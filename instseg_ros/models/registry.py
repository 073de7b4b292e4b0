"""Finding a model family's class by name, without importing the others."""

from importlib import import_module
from importlib.metadata import entry_points
from pkgutil import iter_modules

from instseg_ros.core.errors import ModelError
from instseg_ros.models.base import Network

_ENTRY_POINT_GROUP = "instseg_ros.families"


def model_class(family: str) -> type[Network]:
    """Each family's module names its class `MODEL`."""
    modules = {entry.name: entry.module for entry in entry_points(group=_ENTRY_POINT_GROUP)}
    plugins = import_module("instseg_plugins")
    modules |= {found.name: f"instseg_plugins.{found.name}" for found in iter_modules(plugins.__path__)}
    modules["yolact"] = "instseg_ros.models.yolact"
    if family not in modules:
        raise ModelError(f"unknown model family {family!r}; installed: {', '.join(sorted(modules))}")
    found: type[Network] = import_module(modules[family]).MODEL
    return found
