"""Choosing a backend and precision, and proving that they give the reference's results before they serve."""

import hashlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import cast

import safetensors.torch
import torch

import instseg_ros
from instseg_ros.backends.base import Backend, Build
from instseg_ros.backends.cache import cached
from instseg_ros.backends.openvino_backend import OpenVinoBackend
from instseg_ros.backends.tensorrt_backend import TensorRtBackend
from instseg_ros.backends.torch_backend import TorchBackend
from instseg_ros.core.errors import BackendError, InputError
from instseg_ros.core.framing import Framing, Size
from instseg_ros.models.base import Network
from instseg_ros.models.checkpoint import digest_tensors
from instseg_ros.models.loading import LoadedModel
from instseg_ros.models.tracking import USUAL_FRAME, TrackerModel
from instseg_ros.nn.stage import Stage, StageCall
from instseg_ros.pipeline.probe import PROBE_PHOTO, Shape, Trace, check_agreement, trace_stages

BACKENDS: dict[str, type[Backend]] = {each.name: each for each in (TensorRtBackend, OpenVinoBackend, TorchBackend)}
NOT_CALIBRATED = "the checkpoint has no INT8 calibration; `instseg export --calibrate IMAGES --output FILE` adds one"
NO_ONNX_INT8 = "ONNX models are not calibrated for INT8"
REFERENCE = "reference"  # as a backend: whichever the start-up check compares with


@dataclass(frozen=True)
class Compiled:
    model: Network
    backend: Backend
    stages: dict[str, StageCall]
    shape: Shape
    probe_error: float

    def framing(self, frame: Size) -> Framing:
        return self.model.framing(frame, self.shape.size)


class Compiler:
    """Compiles one model, for any backend and shape."""

    def __init__(self, loaded: LoadedModel) -> None:
        self._model, self._calibration = loaded.model, loaded.calibration
        self._is_imported = loaded.is_imported
        self.reference = OpenVinoBackend.name if loaded.is_imported else TorchBackend.name

    def shape(self, precision: str, frame: Size = USUAL_FRAME, batch: int = 1) -> Shape:
        """fp32 is the reference, and always takes the input that the model's authors would give it."""
        if isinstance(self._model, TrackerModel):
            return Shape(*self._model.working_size(*frame))
        return Shape(*self._model.input_shape(frame, precision == "fp32"), batch)

    def builds(self, shape: Shape) -> dict[str, Build]:
        return self._builds(self._model, shape, self._reference(shape))

    def check_possible(self, backend: str, precision: str) -> None:
        """Whether the model allows this choice, on any machine."""
        if self._is_imported and backend == TorchBackend.name:
            raise BackendError("torch cannot run an ONNX model; tensorrt and openvino can")
        if precision == "int8" and not self._calibration:
            raise BackendError(NO_ONNX_INT8 if self._is_imported else NOT_CALIBRATED)

    def compile(self, backend: Backend, shape: Shape) -> Compiled:
        self.check_possible(backend.name, backend.precision)
        reference = self._reference(shape)
        try:
            model = cast(Network, backend.adapt(self._model))
            stages = {name: backend.compile(build) for name, build in self._builds(model, shape, reference).items()}
            samples = trace_stages(model, stages, backend, shape).samples
        except RuntimeError as error:
            raise BackendError(f"it failed to start: {' '.join(str(error).split())[:400]}") from error
        expected = cached("probe", (self.key, shape), lambda: safetensors.torch.save(reference().samples))
        error_size = check_agreement(samples, safetensors.torch.load(expected), backend.precision, self.reference)
        return Compiled(model, backend, stages, shape, error_size)

    def choose(self, backend: str, precision: str, shape: Shape | None = None) -> tuple[Compiled, str]:
        """The fastest allowed choice that works, and a sentence on why. Only `auto` allows more than one."""
        refusals: dict[str, list[str]] = {}

        def refused() -> str:
            return "; ".join(f"{', '.join(choices)}: {cause}" for cause, choices in refusals.items())

        for kind, candidate in _candidates(self.reference if backend == REFERENCE else backend, precision):
            label = f"{kind.name} {candidate}"
            try:
                if precision == "auto" and candidate in self._model.doubtful_precisions:
                    raise BackendError("it may change this model's masks, so it must be asked for")
                compiled = self.compile(kind(candidate), shape or self.shape(candidate))
            except BackendError as error:
                refusals.setdefault(str(error), []).append(label)
                continue
            agreement = f"within {compiled.probe_error:.1%} of {self.reference} fp32"
            reason = f"using {label} on {compiled.backend.device.type}, {agreement}"
            return compiled, f"{reason}. Passed over {refused()}" if refusals else reason
        raise BackendError(f"cannot use {refused()}")

    def _reference(self, shape: Shape) -> Callable[[], Trace]:
        """The stages themselves in fp32 on the probe photo, run only if the cache lacks something."""
        return cache(lambda: trace_stages(self._model, self._model.stages(), TorchBackend("fp32", "cpu"), shape))

    def _builds(self, model: Network, shape: Shape, reference: Callable[[], Trace]) -> dict[str, Build]:
        def build(name: str, stage: Stage) -> Build:
            return Build(name, stage, self._calibration, f"{self.key}/{shape}/{name}", lambda: reference().inputs[name])

        return {name: build(name, stage) for name, stage in model.stages().items()}

    @cached_property
    def key(self) -> str:
        """Covers the code that defines the graphs, so that a warm start need not export them to compare."""
        package = Path(instseg_ros.__file__).parent
        sources = [
            file for layer in ("ops", "nn", "models", "backends") for file in sorted((package / layer).glob("*.py"))
        ]
        layers = {type(each) for each in self._model.modules() if not type(each).__module__.startswith("torch.")}
        layers |= {kind for kind in type(self._model).__mro__ if issubclass(kind, Network)}
        files = {Path(inspect.getfile(trace_stages)), *(Path(inspect.getfile(each)) for each in layers)}
        if self._is_imported:  # functions rewrite its graph, not layers
            files |= set(Path(inspect.getfile(type(self._model))).parent.glob("*.py"))
        sources += sorted(files)
        settings = self._model.config.model_dump_json(), self._calibration
        digest = hashlib.sha256(repr((digest_tensors(self._model.state_dict()), settings)).encode())
        for file in (*sources, PROBE_PHOTO):
            digest.update(file.read_bytes())
        return digest.hexdigest()


def _candidates(backend: str, precision: str) -> list[tuple[type[Backend], str]]:
    if backend == "auto":
        kinds = [
            BACKENDS[name] for name in (("tensorrt", "torch", "openvino") if torch.cuda.is_available() else BACKENDS)
        ]
    elif backend in BACKENDS:
        kinds = [BACKENDS[backend]]
    else:
        raise InputError(f"unknown backend {backend!r}; choose from auto, {', '.join(BACKENDS)}")
    pairs = [(kind, each) for kind in kinds for each in kind.precisions if precision in ("auto", each)]
    if not pairs:
        offered = dict.fromkeys(each for kind in kinds for each in kind.precisions)
        raise InputError(f"backend {backend} has no precision {precision!r}; choose from auto, {', '.join(offered)}")
    return pairs
