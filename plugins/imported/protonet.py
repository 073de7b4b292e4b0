"""Taking the layers that make prototypes out of a YOLO graph, so that they can run only where objects are."""

import math
from collections import defaultdict
from typing import NamedTuple

from onnx import ModelProto, NodeProto, TensorProto, helper

from instseg_ros.core.framing import Size

from .graph import constants

FEATURES, PROTOTYPES = "served_features", "served_prototypes"
_CHANNELS_LAST, _CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


class Protonet(NamedTuple):
    source: str  # the tensor that it reads
    nodes: list[NodeProto]
    weights: dict[str, TensorProto]
    reach: int  # how many of the source's cells, on each side, a prototype's cell depends on
    scale: int  # prototype cells for each of the source's

    @property
    def output(self) -> str:
        return self.nodes[-1].output[0]

    def detach(self, model: ModelProto) -> None:
        """Make the graph give [1, H, W, C] features under the prototypes' name."""
        made = {node.output[0] for node in self.nodes}
        for index in reversed([index for index, node in enumerate(model.graph.node) if node.output[0] in made]):
            del model.graph.node[index]
        model.graph.node.append(helper.make_node("Transpose", [self.source], [self.output], perm=_CHANNELS_LAST))

    def graph(self, file: ModelProto, size: Size) -> ModelProto:
        """From those features to [1, h, w, K] prototypes."""
        first = next(node for node in self.nodes if node.op_type.startswith("Conv"))
        kernel = self.weights[first.input[1]]
        channels = kernel.dims[1 if first.op_type == "Conv" else 0]
        nodes = [
            helper.make_node("Transpose", [FEATURES], [f"{FEATURES}/planar"], perm=_CHANNELS_FIRST),
            helper.make_node("Cast", [f"{FEATURES}/planar"], [self.source], to=kernel.data_type),
            *self.nodes,
            helper.make_node("Cast", [self.output], [f"{PROTOTYPES}/planar"], to=TensorProto.FLOAT),
            helper.make_node("Transpose", [f"{PROTOTYPES}/planar"], [PROTOTYPES], perm=_CHANNELS_LAST),
        ]
        taken = helper.make_tensor_value_info(FEATURES, TensorProto.FLOAT, (1, *size, channels))
        given = helper.make_tensor_value_info(PROTOTYPES, TensorProto.FLOAT, [None] * 4)
        graph = helper.make_graph(nodes, "prototypes", [taken], [given], list(self.weights.values()))
        for tensor, name in zip(graph.initializer, self.weights, strict=True):
            tensor.name = name
        return helper.make_model(graph, opset_imports=file.opset_import, ir_version=max(file.ir_version, 4))


def find_protonet(model: ModelProto, output: str) -> Protonet | None:
    """The local layers that lead to `output` and to nothing else, if they upsample one tensor."""
    known, readers = constants(model), defaultdict(set)
    for node in model.graph.node:
        for name in node.input:
            readers[name].add(node.output[0])
    nodes: list[NodeProto] = []
    wanted, made, reach, scale = {output}, set[str](), 0, 1
    for node in reversed(model.graph.node):
        name = node.output[0]
        if name in wanted and readers[name] <= made and (step := _local_step(node, known)):
            wanted = wanted - {name} | set(node.input) - known.keys()
            reach, scale = math.ceil(reach / step[1]) + step[0], scale * step[1]
            nodes.insert(0, node)
            made.add(name)
    if len(wanted) != 1 or scale == 1:
        return None
    weights = {name: known[name] for node in nodes for name in node.input if name in known}
    return Protonet(wanted.pop(), nodes, weights, reach, scale)


def _local_step(node: NodeProto, known: dict[str, TensorProto]) -> tuple[int, int] | None:
    """The reach and scale of a layer that gives the same on a crop as on the whole."""
    if node.op_type in ("Sigmoid", "Mul", "Relu"):
        return None if known.keys() & node.input else (0, 1)
    if node.op_type not in ("Conv", "ConvTranspose") or not known.keys() >= set(node.input[1:]):
        return None
    given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    kernel = list(known[node.input[1]].dims[2:])
    side, strides, pads = max(kernel), given.get("strides", [1, 1]), given.get("pads", [0] * 4)
    if kernel != [side, side] or given.get("group", 1) != 1 or given.get("dilations", [1, 1]) != [1, 1]:
        return None
    if node.op_type == "Conv":
        return (side // 2, 1) if side % 2 and strides == [1, 1] and pads == [side // 2] * 4 else None
    return (0, side) if strides == kernel and not any(pads) else None
