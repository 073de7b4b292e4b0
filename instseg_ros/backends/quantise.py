"""Explicit INT8: quantise and dequantise nodes around an ONNX graph's convolutions."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from instseg_ros.nn.stage import Calibration, input_key, output_key

_SMALLEST_SCALE = 1e-6  # stays above zero in fp16


@dataclass(frozen=True)
class Int8Scheme:
    """Zero points are always 0."""

    unsigned: bool  # whether tensors that are never negative may use all of uint8
    weight_limit: int = 127


class _Plan(NamedTuple):
    ranges: Calibration  # by the name of each activation to quantise
    weights: list[str]
    readers: set[str]  # the outputs of the nodes that read quantised tensors


def _plan(graph: onnx.GraphProto, calibration: Calibration, keep_float: tuple[str, ...]) -> _Plan:
    plan = _Plan({}, [], set())
    calls: Counter[str] = Counter()
    output_ranges = {}
    for node in graph.node:
        if node.op_type == "Conv":
            layer = node.input[1].removeprefix("model.").removesuffix(".weight")
            if (key := input_key(layer, calls[layer])) in calibration and not layer.startswith(keep_float):
                plan.ranges.setdefault(node.input[0], calibration[key])
                plan.weights.append(node.input[1])
                plan.readers.add(node.output[0])
                output_ranges[node.output[0]] = calibration[output_key(layer, calls[layer])]
            calls[layer] += 1
        elif node.op_type == "Add":
            # With its shortcut in INT8 too, a residual block's sum fuses into the last convolution.
            plan.readers.add(node.output[0])
            if all(name in output_ranges for name in node.input):
                plan.ranges[node.input[1]] = output_ranges[node.input[1]]
    for node in graph.node:
        if node.op_type == "MaxPool" and node.output[0] in plan.ranges:  # the same result, on a quarter of the bytes
            plan.ranges[node.input[0]] = plan.ranges[node.output[0]]
            plan.readers.add(node.output[0])
    return plan


def insert_qdq(
    graph: onnx.GraphProto, calibration: Calibration, keep_float: tuple[str, ...], scheme: Int8Scheme
) -> None:
    """Quantise weights per output channel and activations per tensor, where `calibration` has a range."""
    weights = {tensor.name: tensor for tensor in graph.initializer}
    ranges, quantised_weights, readers = _plan(graph, calibration, keep_float)

    def pair(name: str, scale: NDArray[Any], dtype: type, **attributes: Any) -> list[onnx.NodeProto]:
        parameters = [f"{name}/scale", f"{name}/zero"]
        values: tuple[Any, Any] = (
            np.maximum(scale, _SMALLEST_SCALE).astype(np.float32),
            np.zeros(np.shape(scale), dtype),
        )
        graph.initializer.extend(map(numpy_helper.from_array, map(np.asarray, values), parameters))
        return [
            helper.make_node("QuantizeLinear", [name, *parameters], [f"{name}/q"], f"{name}/Q", **attributes),
            helper.make_node(
                "DequantizeLinear", [f"{name}/q", *parameters], [f"{name}/dq"], f"{name}/DQ", **attributes
            ),
        ]

    def activation_pair(name: str) -> list[onnx.NodeProto]:
        if name not in ranges:
            return []
        low, high = ranges[name]
        if scheme.unsigned and low >= 0:
            return pair(name, np.array(high / 255), np.uint8)
        return pair(name, np.array(max(-low, high) / 127), np.int8)

    nodes = [node for value in graph.input for node in activation_pair(value.name)]
    for name in dict.fromkeys(quantised_weights):
        peaks = np.abs(numpy_helper.to_array(weights[name])).max((1, 2, 3))
        nodes += pair(name, peaks / scheme.weight_limit, np.int8, axis=0)
    for node in graph.node:
        if node.output[0] in readers:
            node.input[:] = [
                f"{name}/dq" if name in ranges or name in quantised_weights else name for name in node.input
            ]
        nodes += [node, *activation_pair(node.output[0])]
    rewritten = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(rewritten.node)
