"""Running every stage once on a photo, to learn its shapes and to compare an engine with the reference."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import cv2
import torch
from torch import Tensor

from instseg_ros.backends.base import Backend
from instseg_ros.core.errors import BackendError
from instseg_ros.core.files import ASSETS
from instseg_ros.core.images import Image
from instseg_ros.io.frames import read_image
from instseg_ros.models.base import Network
from instseg_ros.nn.stage import StageCall

PROBE_PHOTO = ASSETS / "probe.jpg"
# The largest error in any output, relative to that output's own variation. Garbage scores 1 or more.
TOLERANCES = {"fp32": 0.02, "fp16": 0.1, "bf16": 0.2, "int8": 0.5}
_SAMPLED_ROWS = 512


class Shape(NamedTuple):
    """Of the network's input."""

    height: int
    width: int
    batch: int = 1

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width


class Trace(NamedTuple):
    inputs: dict[str, tuple[Tensor, ...]]  # by stage
    samples: dict[str, Tensor]  # a part of each output, by "stage/output"


def trace_stages(
    model: Network, stages: Mapping[str, StageCall], backend: Backend, shape: Shape, bgr: Image | None = None
) -> Trace:
    """Run every stage, on an image and a slightly turned and zoomed copy of it."""
    trace = Trace({}, {})
    definitions = model.stages()

    def record(name: str, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs = stages[name](*inputs)
        trace.inputs[name] = inputs
        for output, tensor in definitions[name].comparable(outputs).items():
            rows = tensor.reshape(-1, tensor.shape[-1])
            trace.samples[f"{name}/{output}"] = (
                rows[:: len(rows) // _SAMPLED_ROWS | 1].to("cpu", torch.float32, copy=True).contiguous()
            )
        return outputs

    bgr = read_image(PROBE_PHOTO) if bgr is None else bgr
    height, width = bgr.shape[:2]
    motion = cv2.getRotationMatrix2D((width / 3, height / 3), 4, 1.08)
    moved = cv2.warpAffine(bgr, motion, (width, height), borderMode=cv2.BORDER_REFLECT)
    recorders = {name: partial(record, name) for name in stages}
    framing, may_round = model.framing((height, width), shape.size), model.config.letterbox
    first, second = (
        backend.frame(torch.tensor(image, device=backend.device), framing, may_round).repeat(shape.batch, 1, 1, 1)
        for image in (bgr, moved)
    )
    with torch.no_grad(), backend.running():
        model.exercise(recorders, first, second)
    return trace


def check_agreement(
    samples: Mapping[str, Tensor], reference: Mapping[str, Tensor], precision: str, source: str = "torch"
) -> float:
    """Return the worst relative error, or raise if it is more than `precision` explains."""
    worst = 0.0
    for name, expected in reference.items():
        error = float((samples[name] - expected).norm() / ((expected - expected.mean(0)).norm() + 1e-6))
        if not error <= TOLERANCES[precision]:
            raise BackendError(
                f"it failed the start-up check: {name} differs from {source} fp32 by {error:.0%} on the probe photo, "
                f"where {TOLERANCES[precision]:.0%} is allowed"
            )
        worst = max(worst, error)
    return worst
