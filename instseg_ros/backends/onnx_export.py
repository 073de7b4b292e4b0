"""A stage as an ONNX graph that carries its own precision, as strongly typed TensorRT requires."""

import copy
import io
import warnings

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from instseg_ros.backends.base import Build
from instseg_ros.backends.onnx_stage import OnnxStage
from instseg_ros.backends.quantise import Int8Scheme, insert_qdq
from instseg_ros.nn.stage import fold_batch_norms

_OPSET = 19  # the first whose Q/DQ takes fp16; TensorRT 10.0 reads up to 20


def export_onnx(build: Build, half: bool = False, int8: Int8Scheme | None = None) -> bytes:
    """With `int8`, calibrated convolutions are INT8. All else is fp16 if `half`, and otherwise fp32."""
    stage = build.stage
    if isinstance(stage, OnnxStage):
        _, height, width, _ = build.example_inputs()[0].shape
        model = stage.graph((height, width))
        if half:
            _image_path_to_half(model)
        return model.SerializeToString()
    model = _trace(build)
    if int8:
        insert_qdq(model.graph, build.calibration, stage.keep_float, int8)
    if half:
        _to_half(model.graph)
    return model.SerializeToString()


def _trace(build: Build) -> onnx.ModelProto:
    stage = copy.deepcopy(build.stage).eval()
    fold_batch_norms(stage)
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer warns of each shape that it fixes, as intended
        # The tracing exporter is several times quicker than dynamo's, and is in every JetPack's torch.
        torch.onnx.export(
            stage,
            build.example_inputs(),
            buffer,  # type: ignore[arg-type]
            input_names=stage.inputs,
            output_names=stage.outputs,
            opset_version=_OPSET,
            dynamo=False,
        )
    return onnx.load_from_string(buffer.getvalue())


def _to_half(graph: onnx.GraphProto) -> None:
    resize_scales = {name for node in graph.node if node.op_type == "Resize" for name in node.input[1:]}
    tensors = [tensor for tensor in graph.initializer if tensor.name not in resize_scales]
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("t") and node.output[0] not in resize_scales:
                tensors.append(attribute.t)
        _cast_to_half(node)
    for tensor in tensors:
        if tensor.data_type == TensorProto.FLOAT:
            tensor.CopyFrom(_halved(tensor, tensor.name))
    _declare_half(graph)


def _image_path_to_half(model: onnx.ModelProto) -> None:
    """For another tool's graph, which also computes with shapes. That part needs fp32, and is folded away anyhow."""
    graph, half = model.graph, TensorProto.FLOAT16
    weights = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT}
    inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
    floats = {*weights, *(value.name for value in inferred if value.type.tensor_type.elem_type == TensorProto.FLOAT)}
    varying, nodes, halves = {value.name for value in graph.input}, [], {}
    for node in graph.node:
        if node.op_type not in ("Shape", "Size") and varying.intersection(node.input):
            varying.update(node.output)
            _cast_to_half(node)
            for index, name in enumerate(node.input[: 1 if node.op_type == "Resize" else None]):
                if name in floats and name not in varying:
                    node.input[index] = f"{name}/half"
                    if name not in halves and name not in weights:
                        nodes.append(helper.make_node("Cast", [name], [node.input[index]], to=half))
                    halves[name] = node.input[index]
        nodes.append(node)
    read = {name for node in nodes for name in node.input}
    tensors = [tensor for tensor in graph.initializer if tensor.name in read]
    tensors += [_halved(weights[name], new) for name, new in halves.items() if name in weights]
    rewritten = onnx.GraphProto(node=nodes, initializer=tensors)
    del graph.node[:], graph.initializer[:]
    graph.MergeFrom(rewritten)
    _declare_half(graph)


def _halved(tensor: TensorProto, name: str) -> TensorProto:
    return numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), name)


def _cast_to_half(node: onnx.NodeProto) -> None:
    for attribute in node.attribute:
        if node.op_type == "Cast" and attribute.name == "to" and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.FLOAT16


def _declare_half(graph: onnx.GraphProto) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT:
            value.type.tensor_type.elem_type = TensorProto.FLOAT16
