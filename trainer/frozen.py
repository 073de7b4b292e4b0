"""Running the layers that do not learn as quickly as this machine can."""

import copy
from collections.abc import Callable
from types import MethodType
from typing import Any

import torch
from torch import Tensor

from instseg_ros.backends.base import Build
from instseg_ros.backends.openvino_backend import OpenVinoBackend
from instseg_ros.core.errors import BackendError
from instseg_ros.models.loading import LoadedModel
from instseg_ros.nn.stage import Stage, fold_batch_norms
from instseg_ros.pipeline.compilation import Compiler

from .loop import Place

Features = tuple[Tensor, ...]


def one_view(levels: Features, row: int) -> Features:
    """As a batch of one."""
    return tuple(level[row : row + 1] for level in levels)


def freeze(
    loaded: LoadedModel, layers: Callable[[Any, Tensor], Features], size: tuple[int, int], place: Place
) -> Callable[[Tensor], Features]:
    """From [N, H, W, 3] BGR bytes to what `layers` makes of the model and RGB images, in `place`'s precision.

    A CPU runs calibrated layers in INT8, as the robot will, which takes a quarter of the time.
    """

    network = _int8_engine(loaded, layers, size) if place.device.type == "cpu" and loaded.calibration else None
    if network is None:
        model = copy.deepcopy(loaded.model).eval().requires_grad_(False)
        fold_batch_norms(model)
        model.to(place.device, place.dtype).to(memory_format=torch.channels_last)

    def run(images: Tensor) -> Features:
        rgb = images.to(place.device).flip(3)
        levels = network(rgb.float()) if network else layers(model, rgb.to(place.dtype))
        return tuple(level.to(place.dtype, memory_format=torch.channels_last, copy=True) for level in levels)

    if place.device.type != "cpu":
        return run
    # One at a time, since rounding that depended on an image's neighbours would make resuming inexact.
    return lambda images: tuple(map(torch.cat, zip(*map(run, images.split(1)), strict=True)))


def _int8_engine(
    loaded: LoadedModel, layers: Callable[[Any, Tensor], Features], size: tuple[int, int]
) -> Callable[[Tensor], Features] | None:
    try:
        backend = OpenVinoBackend("int8")
    except BackendError:  # no OpenVINO, or no INT8 instructions
        return None
    example = torch.zeros(1, *size, 3)
    names = tuple(f"level{level}" for level in range(len(layers(loaded.model, example))))

    def channels_last(model: Any, image: Tensor) -> Features:
        return tuple(level.permute(0, 2, 3, 1) for level in layers(model, image))

    stage = Stage(loaded.model, MethodType(channels_last, loaded.model), ("image",), names)
    key = f"{Compiler(loaded).key}/{size}/{layers.__qualname__}"
    engine = backend.compile(Build("frozen", stage, loaded.calibration, key, lambda: (example,)))
    return lambda image: tuple(level.permute(0, 3, 1, 2) for level in engine(image))
