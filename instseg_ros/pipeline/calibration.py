"""Measuring the ranges that INT8 must cover."""

import copy
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import partial

import numpy as np
from torch import Tensor, nn

from instseg_ros.backends.torch_backend import TorchBackend
from instseg_ros.core.errors import InputError
from instseg_ros.core.images import Image
from instseg_ros.models.base import Network
from instseg_ros.nn.stage import Calibration, fold_batch_norms, input_key, output_key
from instseg_ros.pipeline.probe import Shape, trace_stages

CALIBRATION_IMAGES = 64


def calibrate(model: Network, images: Iterable[Image]) -> Calibration:
    """The extremes around each convolution, averaged over the images so that rare outliers are clipped."""
    extremes: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    calls: Counter[str] = Counter()

    def observe(layer: str, _: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        for key, tensor in ((input_key, inputs[0]), (output_key, output)):
            extremes[key(layer, calls[layer])].append((float(tensor.amin()), float(tensor.amax())))
        calls[layer] += 1

    model = copy.deepcopy(model)
    fold_batch_norms(model)
    stages = model.stages()
    for stage in stages.values():
        stage.register_forward_pre_hook(lambda *_: calls.clear())
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Conv2d):
            layer.register_forward_hook(partial(observe, name))
    for image in images:
        shape = Shape(*model.input_shape((image.shape[0], image.shape[1]), True))
        trace_stages(model, stages, TorchBackend("fp32", "cpu"), shape, image)
    if not extremes:
        raise InputError("calibration needs at least one image")
    return {key: tuple(np.mean(seen, 0).tolist()) for key, seen in extremes.items()}
