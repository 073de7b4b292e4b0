"""All of the TensorRT path that needs no GPU."""

import ctypes
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
import torch

from instseg_plugins.frtm.network import Frtm, FrtmConfig
from instseg_ros import Segmenter
from instseg_ros.backends import quantise, tensorrt_backend
from instseg_ros.backends.base import Backend
from instseg_ros.backends.openvino_backend import OpenVinoBackend, _weight_limit
from instseg_ros.backends.tensorrt_backend import TensorRtBackend, check_rtx_runs_on, export_for_tensorrt
from instseg_ros.core.errors import BackendError
from instseg_ros.models.loading import LoadedModel, load_model
from instseg_ros.pipeline.calibration import calibrate
from instseg_ros.pipeline.compilation import BACKENDS, Compiler
from support import assert_same_objects, person_only, tiny_model


def assert_builds(builder, loaded, precision, batch=1):
    compiler = Compiler(loaded)
    builds = compiler.builds(compiler.shape(precision, batch=batch))
    assert set(builds) in ({"keyframe", "propagate", "prototypes"}, {"features", "refine"})
    for build in builds.values():
        graph = export_for_tensorrt(build, precision)
        onnx.checker.check_model(graph, full_check=True)
        model = onnx.load_from_string(graph).graph
        assert any(node.op_type == "QuantizeLinear" for node in model.node) == (precision == "int8")
        assert tuple(value.name for value in model.input) == build.stage.inputs
        assert len(builder.build(graph)) > 1000


@pytest.mark.parametrize("precision", TensorRtBackend.precisions)
def test_every_stage_of_the_starter_builds(builder, starter, precision):
    assert_builds(builder, starter, precision)


@pytest.mark.parametrize("precision", ["int8", "fp16"])
@pytest.mark.parametrize(("backbone", "flow", "batch"), [("darknet53", "published", 1), ("mobilenetv2", "matching", 3)])
def test_other_layouts_build(builder, backbone, flow, batch, precision, portrait_photo):
    loaded = tiny_model(backbone=backbone, flow={"kind": flow})
    loaded.calibration = calibrate(loaded.model, [portrait_photo])
    assert_builds(builder, loaded, precision, batch)


@pytest.mark.parametrize(("kind", "precision"), [("light", "int8"), ("light", "fp16"), ("published", "fp16")])
def test_trackers_build(builder, kind, precision):
    published = FrtmConfig(family="frtm", class_names=["object"], backbone="resnet18", input_size=100)
    assert_builds(builder, load_model("frtm") if kind == "light" else LoadedModel(Frtm(published).eval()), precision)


@pytest.mark.parametrize("precision", ["int8", "fp16"])
def test_deformable_convolution_builds_with_no_plugin(builder, precision, portrait_photo):
    loaded = tiny_model(backbone="resnet18", deformable=(0, 1, 2, 0), flow={"kind": "published"})
    loaded.calibration = calibrate(loaded.model, [portrait_photo])
    assert_builds(builder, loaded, precision)
    assert Segmenter(loaded, backend="openvino", precision="fp32").backend == "openvino"


class TensorRtGraphsOnCpu(OpenVinoBackend):
    """Runs the very graphs that TensorRT gets, to show that they compute the right thing."""

    name = "stand-in"
    takes_crops = False

    def __init__(self, precision):
        super().__init__("fp32")
        self.precision, self.dtype = precision, torch.float16

    prepare = Backend.prepare

    def compile(self, build):
        graph = self._core.read_model(export_for_tensorrt(build, self.precision))
        model = self._core.compile_model(graph, "CPU", self._options)
        return lambda *inputs: tuple(map(torch.from_numpy, model([each.numpy() for each in inputs]).to_tuple()))


@pytest.mark.parametrize(("precision", "min_iou", "score_gap"), [("fp16", 0.98, 0.02), ("int8", 0.85, 0.15)])
def test_graphs_of_a_one_class_model_at_512_agree_with_torch(
    starter, street, monkeypatch, precision, min_iou, score_gap
):
    monkeypatch.setitem(BACKENDS, "stand-in", TensorRtGraphsOnCpu)
    # A CPU with no VNNI overflows on the full-range weights that a GPU takes.
    monkeypatch.setattr(quantise, "Int8Scheme", partial(quantise.Int8Scheme, weight_limit=_weight_limit()))
    loaded = person_only(starter, 512)
    ours = Segmenter(loaded, backend="stand-in", precision=precision, score_threshold=0.1).stream()
    expected = Segmenter(loaded, backend="torch", precision="fp32").stream()
    for frame in street[120:122]:
        assert assert_same_objects(result := ours(frame), expected(frame), min_iou, score_gap)
    assert not result.keyframe


def test_the_engine_wrapper_uses_only_real_calls_and_its_own_buffers(builder, monkeypatch):
    trt, addresses = builder.trt, {}

    def double(stream):
        given, made = (np.ctypeslib.as_array((ctypes.c_float * 6).from_address(addresses[name])) for name in "xy")
        made[:] = 2 * given
        return stream == 7

    context = Mock(spec=trt.IExecutionContext)
    context.set_tensor_address.side_effect = lambda name, address: addresses.setdefault(name, address)
    context.execute_async_v3.side_effect = double
    engine = Mock(spec=trt.ICudaEngine)
    engine.create_execution_context.return_value, engine.get_tensor_shape.return_value = context, trt.Dims([2, 3])
    runtime = Mock(spec=trt.Runtime)
    runtime.deserialize_cuda_engine.return_value = engine
    arguments = runtime, b"", SimpleNamespace(stage=SimpleNamespace(inputs="x", outputs="y")), "cpu", torch.float32
    call, given = tensorrt_backend._Engine(*arguments), torch.arange(6.0).view(3, 2).T

    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=7))
    assert torch.equal(call(given)[0], 2 * given)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=0))
    with pytest.raises(BackendError, match="failed to run"):
        call(given)
    runtime.deserialize_cuda_engine.return_value = None
    with pytest.raises(BackendError, match="could not load the engine"):
        tensorrt_backend._Engine(*arguments)


def test_rtx_refuses_data_centre_gpus():
    check_rtx_runs_on("RTX 4090", (8, 9))
    with pytest.raises(BackendError, match=r"H100 \(compute capability 9.0\)"):
        check_rtx_runs_on("H100", (9, 0))
