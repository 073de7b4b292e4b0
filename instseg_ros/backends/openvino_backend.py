"""OpenVINO: the CPU engine."""

import io
import logging
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from instseg_ros.backends.base import Backend, Build
from instseg_ros.backends.cache import cached
from instseg_ros.core.errors import BackendError
from instseg_ros.nn.stage import StageCall

_log = logging.getLogger(__name__)


def import_openvino() -> ModuleType:
    # Importing OpenVINO sends usage statistics, unless its telemetry package cannot be imported.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    try:
        import openvino
    except ImportError as error:
        raise BackendError("OpenVINO is not installed (pip install openvino)") from error
    return openvino


@cache
def openvino_core() -> Any:
    """One for the process: after another thread had freed one, Ctrl-C crashed the node."""
    return import_openvino().Core()


class OpenVinoBackend(Backend):
    name = "openvino"
    precisions = ("int8", "bf16", "fp16", "fp32")
    takes_crops = True

    def __init__(self, precision: str) -> None:
        super().__init__(precision)
        self._openvino = import_openvino()
        self._core = openvino_core()
        abilities = self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        if precision.upper() not in abilities:
            raise BackendError(f"this CPU has no {precision} instructions")
        # Beside INT8, the few remaining float layers are quicker in BF16.
        bf16 = precision == "bf16" or (precision == "int8" and "BF16" in abilities)
        self._options = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f16" if precision == "fp16" else "f32",
            # A robot runs other processes, which pinned threads could not step around.
            "ENABLE_CPU_PINNING": False,
        }
        self._machine = self._openvino.get_version(), self._core.get_property("CPU", "FULL_DEVICE_NAME"), abilities

    def export(self, build: Build) -> bytes:
        from instseg_ros.backends.onnx_export import export_onnx
        from instseg_ros.backends.quantise import Int8Scheme

        scheme = Int8Scheme(unsigned=True, weight_limit=_weight_limit())
        return export_onnx(build, int8=scheme if self.precision == "int8" else None)

    def compile(self, build: Build) -> StageCall:
        def build_engine() -> bytes:
            _log.info("building the OpenVINO %s %s engine; later starts reuse it", self.precision, build.name)
            blob = io.BytesIO()
            graph = self._core.read_model(self.export(build))
            if build.stage.takes_crops:
                graph.reshape([-1, -1, -1, graph.input().shape[3]])
            self._core.compile_model(graph, "CPU", self._options).export_model(blob)
            return blob.getvalue()

        blob = cached(f"openvino-{self.precision}", (build.key, self._machine, _weight_limit()), build_engine)
        request = self._core.import_model(io.BytesIO(blob), "CPU", self._options).create_infer_request()

        def call(*inputs: Tensor) -> tuple[Tensor, ...]:
            results = request.infer([tensor.numpy() for tensor in inputs], share_inputs=True, share_outputs=True)
            return tuple(map(torch.from_numpy, results.to_tuple()))

        return call

    @contextmanager
    def running(self) -> Iterator[None]:
        """Keep the glue on one thread. Idle OpenMP threads spin, and made the engine half again as slow."""
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)


def _weight_limit() -> int:
    """x86 CPUs with no VNNI add pairs of products in 16 bits, which full-range weights overflow."""
    overflows = platform.machine().lower() in ("x86_64", "amd64") and not torch.cpu._is_vnni_supported()
    return 63 if overflows else 127
