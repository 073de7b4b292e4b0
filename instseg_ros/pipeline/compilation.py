"""Choosing a backend and precision, and proving that they give torch's results before they serve."""

import hashlib
import inspect
import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import cast

import safetensors.torch
import torch
from torch import Tensor

import instseg_ros
from instseg_ros.backends.base import Backend, Build
from instseg_ros.backends.cache import cached
from instseg_ros.backends.openvino_backend import OpenVinoBackend
from instseg_ros.backends.tensorrt_backend import TensorRtBackend
from instseg_ros.backends.torch_backend import TorchBackend
from instseg_ros.core.errors import BackendError, InputError, first_line
from instseg_ros.models.base import Model
from instseg_ros.models.checkpoint import digest_tensors
from instseg_ros.models.loading import LoadedModel
from instseg_ros.nn.stage import StageCall
from instseg_ros.pipeline.probe import PROBE_PHOTO, Trace, check_agreement, trace_stages

_log = logging.getLogger(__name__)

BACKENDS: dict[str, type[Backend]] = {each.name: each for each in (TensorRtBackend, OpenVinoBackend, TorchBackend)}
NOT_CALIBRATED = "the checkpoint has no INT8 calibration; `instseg export --calibrate IMAGES --output FILE` adds one"


@dataclass(frozen=True)
class Compiled:
    model: Model
    backend: Backend
    stages: dict[str, StageCall]
    size: tuple[int, int]
    probe_error: float


class Compiler:
    """Compiles one model at one input size."""

    def __init__(self, loaded: LoadedModel, size: tuple[int, int] | None = None) -> None:
        self._model, self._calibration = loaded.model, loaded.calibration
        self._size = size or (loaded.model.config.input_size,) * 2

    def builds(self, model: Model | None = None) -> dict[str, Build]:
        return {
            name: Build(stage, self._calibration, f"{self._key}/{name}", lambda name=name: self._reference.inputs[name])  # type: ignore[misc]
            for name, stage in (model or self._model).stages().items()
        }

    def compile(self, backend: Backend) -> Compiled:
        if backend.precision == "int8" and not self._calibration:
            raise BackendError(NOT_CALIBRATED)
        model = cast(Model, backend.adapt(self._model))
        try:
            stages = {name: backend.compile(build) for name, build in self.builds(model).items()}
            samples = trace_stages(model, stages, backend, self._size).samples
        except RuntimeError as error:
            raise BackendError(f"it failed to start: {' '.join(str(error).split())[:400]}") from error
        error_size = check_agreement(samples, self._reference_samples, backend.precision)
        return Compiled(model, backend, stages, self._size, error_size)

    def choose(self, backend: str, precision: str) -> tuple[Compiled, str]:
        """The fastest allowed choice that works, and a sentence on why. Only `auto` allows more than one."""
        refusals: dict[str, list[str]] = {}

        def refused() -> str:
            return "; ".join(f"{', '.join(choices)}: {cause}" for cause, choices in refusals.items())

        for kind, candidate in _candidates(backend, precision):
            label = f"{kind.name} {candidate}"
            try:
                compiled = self.compile(kind(candidate))
            except BackendError as error:
                refusals.setdefault(str(error), []).append(label)
                continue
            reason = f"using {label} on {compiled.backend.device.type}, within {compiled.probe_error:.1%} of torch fp32"
            return compiled, f"{reason}. Passed over {refused()}" if refusals else reason
        raise BackendError(f"cannot use {refused()}")

    @cached_property
    def _reference(self) -> Trace:
        return trace_stages(self._model, self._model.stages(), TorchBackend("fp32", "cpu"), self._size)

    @cached_property
    def _reference_samples(self) -> dict[str, Tensor]:
        return safetensors.torch.load(cached("probe", self._key, lambda: safetensors.torch.save(self._reference.samples)))

    @cached_property
    def _key(self) -> str:
        """Covers the code that defines the graphs, so that a warm start need not export them to compare."""
        package = Path(instseg_ros.__file__).parent
        sources = [file for layer in ("ops", "nn", "models", "backends") for file in sorted((package / layer).glob("*.py"))]
        sources += [Path(inspect.getfile(part)) for part in (type(self._model), trace_stages)]
        settings = self._model.config.model_dump_json(), self._calibration, self._size
        digest = hashlib.sha256(repr((digest_tensors(self._model.state_dict()), settings)).encode())
        for file in (*sources, PROBE_PHOTO):
            digest.update(file.read_bytes())
        return digest.hexdigest()


def _candidates(backend: str, precision: str) -> list[tuple[type[Backend], str]]:
    if backend == "auto":
        kinds = [BACKENDS[name] for name in (("tensorrt", "torch", "openvino") if torch.cuda.is_available() else BACKENDS)]
    elif backend in BACKENDS:
        kinds = [BACKENDS[backend]]
    else:
        raise InputError(f"unknown backend {backend!r}; choose from auto, {', '.join(BACKENDS)}")
    pairs = [(kind, each) for kind in kinds for each in kind.precisions if precision in ("auto", each)]
    if not pairs:
        offered = dict.fromkeys(each for kind in kinds for each in kind.precisions)
        raise InputError(f"backend {backend} has no precision {precision!r}; choose from auto, {', '.join(offered)}")
    return pairs
