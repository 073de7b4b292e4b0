"""Measuring the ranges that INT8 must cover."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import partial

import numpy as np
from torch import Tensor, nn

from instseg_ros.backends.torch_backend import TorchBackend
from instseg_ros.core.errors import InputError
from instseg_ros.core.images import Image
from instseg_ros.models.base import Model
from instseg_ros.nn.stage import Calibration, input_key
from instseg_ros.pipeline.probe import trace_stages

CALIBRATION_IMAGES = 64


def calibrate(model: Model, images: Iterable[Image]) -> Calibration:
    """Each convolution input's extremes, averaged over the images so that rare outliers are clipped."""
    extremes: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    calls: Counter[str] = Counter()

    def observe(layer: str, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        extremes[input_key(layer, calls[layer])].append((float(inputs[0].amin()), float(inputs[0].amax())))
        calls[layer] += 1

    stages = model.stages()
    for stage in stages.values():
        stage.register_forward_pre_hook(lambda *_: calls.clear())
    layers = [(name, layer) for name, layer in model.named_modules() if isinstance(layer, nn.Conv2d)]
    hooks = [layer.register_forward_pre_hook(partial(observe, name)) for name, layer in layers]
    try:
        for image in images:
            trace_stages(model, stages, TorchBackend("fp32", "cpu"), (model.config.input_size,) * 2, image)
    finally:
        for hook in hooks:
            hook.remove()
    if not extremes:
        raise InputError("calibration needs at least one image")
    return {key: tuple(np.mean(seen, 0).tolist()) for key, seen in extremes.items()}
