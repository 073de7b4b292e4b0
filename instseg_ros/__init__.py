"""Real-time instance segmentation for ROS 2."""

from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from instseg_ros.core.errors import InstsegError
    from instseg_ros.core.instances import Instances, TrackState
    from instseg_ros.pipeline.segmenter import Segmenter
    from instseg_ros.pipeline.tracker import Tracker
    from instseg_ros.spatial.lens import Lens
    from instseg_ros.spatial.objects import locate

# A checkout imported ahead of the installed copy must still find the generated msg and srv.
__path__ = extend_path(__path__, __name__)
__version__ = "0.2.0"
__all__ = ["Instances", "InstsegError", "Lens", "Segmenter", "TrackState", "Tracker", "locate"]

# Loaded on first use, so that subscribers import the messages without importing torch.
_HOMES = {
    "Instances": "core.instances",
    "InstsegError": "core.errors",
    "Lens": "spatial.lens",
    "Segmenter": "pipeline.segmenter",
    "TrackState": "core.instances",
    "Tracker": "pipeline.tracker",
    "locate": "spatial.objects",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
