"""Explicit INT8: quantise and dequantise nodes around an ONNX graph's convolutions."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from instseg_ros.nn.stage import Calibration, input_key

_SMALLEST_SCALE = 1e-6  # stays above zero in fp16


@dataclass(frozen=True)
class Int8Scheme:
    """Zero points are always 0."""

    unsigned: bool  # whether tensors that are never negative may use all of uint8
    weight_limit: int = 127


def insert_qdq(graph: onnx.GraphProto, calibration: Calibration, keep_float: tuple[str, ...], scheme: Int8Scheme) -> None:
    """Quantise weights per output channel and inputs per tensor, where `calibration` has a range."""
    weights = {tensor.name: tensor for tensor in graph.initializer}
    calls: Counter[str] = Counter()
    ranges: dict[str, tuple[float, float]] = {}
    quantised_weights: dict[str, None] = {}
    float_convolutions = set()
    for node in graph.node:
        if node.op_type != "Conv":
            continue
        layer = node.input[1].removeprefix("model.").removesuffix(".weight")
        limits = calibration.get(input_key(layer, calls[layer]))
        calls[layer] += 1
        if limits is None or layer.startswith(keep_float):
            float_convolutions.add(node.output[0])
        else:
            ranges.setdefault(node.input[0], limits)
            quantised_weights[node.input[1]] = None

    def pair(name: str, scale: NDArray[Any], dtype: type, **attributes: Any) -> list[onnx.NodeProto]:
        parameters = [f"{name}/scale", f"{name}/zero"]
        values = np.maximum(scale, _SMALLEST_SCALE).astype(np.float32), np.zeros(np.shape(scale), dtype)
        graph.initializer.extend(map(numpy_helper.from_array, map(np.asarray, values), parameters))
        return [
            helper.make_node("QuantizeLinear", [name, *parameters], [f"{name}/q"], f"{name}/Q", **attributes),
            helper.make_node("DequantizeLinear", [f"{name}/q", *parameters], [f"{name}/dq"], f"{name}/DQ", **attributes),
        ]

    def activation_pair(name: str) -> list[onnx.NodeProto]:
        if name not in ranges:
            return []
        low, high = ranges[name]
        if scheme.unsigned and low >= 0:
            return pair(name, np.array(high / 255), np.uint8)
        return pair(name, np.array(max(-low, high) / 127), np.int8)

    nodes = [node for value in graph.input for node in activation_pair(value.name)]
    for name in quantised_weights:
        peaks = np.abs(numpy_helper.to_array(weights[name])).max((1, 2, 3))
        nodes += pair(name, peaks / scheme.weight_limit, np.int8, axis=0)
    for node in graph.node:
        # A skip connection reads the INT8 tensor too, so that the engine need not keep a float copy.
        if node.op_type in ("Conv", "Add") and node.output[0] not in float_convolutions:
            node.input[:] = [f"{name}/dq" if name in ranges or name in quantised_weights else name for name in node.input]
        nodes += [node, *activation_pair(node.output[0])]
    rewritten = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(rewritten.node)
