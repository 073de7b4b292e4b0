"""A stage as an ONNX graph that carries its own precision, as strongly typed TensorRT requires."""

import copy
import io
import warnings

import numpy as np
import onnx
import torch
from onnx import TensorProto, numpy_helper

from instseg_ros.backends.base import Build
from instseg_ros.backends.quantise import Int8Scheme, insert_qdq
from instseg_ros.nn.stage import fold_batch_norms

_OPSET = 19  # the first whose Q/DQ takes fp16; TensorRT 10.0 reads up to 20


def export_onnx(build: Build, half: bool = False, int8: Int8Scheme | None = None) -> bytes:
    """With `int8`, calibrated convolutions are INT8. All else is fp16 if `half`, and otherwise fp32."""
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
    model = onnx.load_from_string(buffer.getvalue())
    if int8:
        insert_qdq(model.graph, build.calibration, stage.keep_float, int8)
    if half:
        _to_half(model.graph)
    return model.SerializeToString()


def _to_half(graph: onnx.GraphProto) -> None:
    resize_scales = {name for node in graph.node if node.op_type == "Resize" for name in node.input[1:]}
    tensors = [tensor for tensor in graph.initializer if tensor.name not in resize_scales]
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("t") and node.output[0] not in resize_scales:
                tensors.append(attribute.t)
            if node.op_type == "Cast" and attribute.name == "to" and attribute.i == TensorProto.FLOAT:
                attribute.i = TensorProto.FLOAT16
    for tensor in tensors:
        if tensor.data_type == TensorProto.FLOAT:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), tensor.name))
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT:
            value.type.tensor_type.elem_type = TensorProto.FLOAT16
