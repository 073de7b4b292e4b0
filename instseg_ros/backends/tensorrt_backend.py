"""TensorRT 10, TensorRT 11 and TensorRT-RTX, through the calls that all three share."""

import logging
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from instseg_ros.backends.base import Backend, Build
from instseg_ros.backends.cache import cached
from instseg_ros.core.errors import BackendError
from instseg_ros.nn.stage import StageCall

_log = logging.getLogger(__name__)


def import_tensorrt() -> Any:
    name = next(filter(find_spec, ("tensorrt", "tensorrt_rtx")), None)
    if name is None:
        raise BackendError("TensorRT is not installed (pip install tensorrt, or JetPack's on a Jetson)")
    try:
        trt = import_module(name)
    except (ImportError, OSError) as error:
        raise BackendError(f"{name} is installed but does not load: {error}") from error
    if name == "tensorrt" and int(trt.__version__.split(".")[0]) < 10:
        raise BackendError(f"TensorRT {trt.__version__} is too old; version 10 or later is needed")
    return trt


def export_for_tensorrt(build: Build, precision: str) -> bytes:
    import onnx

    from instseg_ros.backends.onnx_export import export_onnx
    from instseg_ros.backends.quantise import Int8Scheme

    graph = export_onnx(build, precision != "fp32", Int8Scheme(unsigned=False) if precision == "int8" else None)
    if any(node.op_type == "NonMaxSuppression" for node in onnx.load_from_string(graph).graph.node):
        raise BackendError("a CUDA graph cannot record the NMS inside this graph; export it without nms=True")
    return graph


class EngineBuilder:
    """From a graph to a serialised engine. TensorRT-RTX can do this with no GPU."""

    def __init__(self) -> None:
        self.trt = import_tensorrt()
        self.logger = self.trt.Logger(self.trt.Logger.ERROR)

    def build(self, graph: bytes) -> bytes:
        builder = self.trt.Builder(self.logger)
        # Version 10 needs this flag. Later versions are always strongly typed, and may drop it.
        flag = getattr(self.trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
        network = builder.create_network(0 if flag is None else 1 << int(flag))
        parser = self.trt.OnnxParser(network, self.logger)
        if not parser.parse(graph):
            raise BackendError(f"TensorRT cannot read the graph: {parser.get_error(0)}")
        engine = builder.build_serialized_network(network, builder.create_builder_config())
        if engine is None:
            raise BackendError("TensorRT could not build the engine; its reason is printed above")
        return bytes(engine)


class TensorRtBackend(Backend):
    name = "tensorrt"
    precisions = ("int8", "fp16", "fp32")

    def __init__(self, precision: str) -> None:
        if not torch.cuda.is_available():
            raise BackendError("no CUDA GPU is visible to torch, and TensorRT needs one; `instseg doctor` says more")
        super().__init__(precision, "cuda", torch.float32 if precision == "fp32" else torch.float16)
        self._builder = EngineBuilder()
        self._gpu = torch.cuda.get_device_name(), torch.cuda.get_device_capability()
        if self._builder.trt.__name__ == "tensorrt_rtx":
            check_rtx_runs_on(*self._gpu)

    def compile(self, build: Build) -> StageCall:
        builder, trt = self._builder, self._builder.trt

        def build_engine() -> bytes:
            _log.info("building the TensorRT %s %s engine; this can take minutes, once", self.precision, build.name)
            return builder.build(export_for_tensorrt(build, self.precision))

        plan = cached(f"tensorrt-{self.precision}", (build.key, trt.__name__, trt.__version__, self._gpu), build_engine)
        return _Engine(trt.Runtime(builder.logger), plan, build, self.device, self.dtype)


def check_rtx_runs_on(gpu: str, capability: tuple[int, int]) -> None:
    if capability not in ((8, 0), (8, 6), (8, 9)) and capability[0] < 12:
        raise BackendError(
            f"TensorRT-RTX engines do not run on the {gpu} (compute capability {capability[0]}.{capability[1]}); "
            "install the full TensorRT (pip install tensorrt), or use backend torch"
        )


class _Engine:
    """Enqueues on torch's current stream with fixed addresses, so that a CUDA graph can record it."""

    def __init__(self, runtime: Any, plan: bytes, build: Build, device: torch.device, dtype: torch.dtype) -> None:
        self._runtime = runtime  # must outlive the engine
        self._engine = runtime.deserialize_cuda_engine(plan)
        self._context: Any = self._engine.create_execution_context() if self._engine is not None else None
        if self._context is None:
            raise BackendError("TensorRT could not load the engine on this GPU; its reason is printed above")

        def bind(name: str) -> Tensor:
            buffer = torch.empty(tuple(self._engine.get_tensor_shape(name)), device=device, dtype=dtype)
            if not self._context.set_tensor_address(name, buffer.data_ptr()):
                raise BackendError(f"TensorRT refused the buffer for {name}")
            return buffer

        self._inputs = tuple(map(bind, build.stage.inputs))
        self._outputs = tuple(map(bind, build.stage.outputs))

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        for buffer, tensor in zip(self._inputs, inputs, strict=True):
            buffer.copy_(tensor)
        if not self._context.execute_async_v3(torch.cuda.current_stream().cuda_stream):
            raise BackendError("TensorRT failed to run the engine; its reason is printed above")
        return self._outputs
