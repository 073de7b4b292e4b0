"""Looking at a foreign graph, and giving it the input and outputs that our stages have."""

from collections.abc import Iterable, Mapping

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper

from instseg_ros.core.config import ModelConfig
from instseg_ros.core.framing import Size

Dimensions = tuple[int | None, ...]  # None where the file leaves one open
IMAGE = "served_image"
_FAR_BEFORE = -(1 << 30)


def dimensions(value: ValueInfoProto) -> Dimensions:
    return tuple(each.dim_value if each.dim_value > 0 else None for each in value.type.tensor_type.shape.dim)


def inputs(model: ModelProto) -> list[ValueInfoProto]:
    """Older exporters list the weights as inputs too."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def constants(model: ModelProto) -> dict[str, TensorProto]:
    held = {
        node.output[0]: each.t for node in model.graph.node if node.op_type == "Constant" for each in node.attribute
    }
    return held | {tensor.name: tensor for tensor in model.graph.initializer}


def metadata(model: ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}


def describe(model: ModelProto) -> str:
    def listed(values: Iterable[ValueInfoProto]) -> str:
        shapes = ((value.name, ", ".join(str(side or "?") for side in dimensions(value))) for value in values)
        return ", ".join(f"{name} [{shape}]" for name, shape in shapes) or "nothing"

    return f"takes {listed(inputs(model))} and gives {listed(model.graph.output)}"[:600]


def with_size(model: ModelProto, size: Size) -> ModelProto:
    """A copy that takes one image of this size, and leaves every other shape to be inferred."""
    copy = ModelProto()
    copy.CopyFrom(model)
    image = inputs(copy)[0]
    image.CopyFrom(helper.make_tensor_value_info(image.name, image.type.tensor_type.elem_type, (1, 3, *size)))
    del copy.graph.value_info[:]
    for value in copy.graph.output:
        value.type.tensor_type.ClearField("shape")
    _keep_gathered_slices(copy)
    return copy


def _keep_gathered_slices(model: ModelProto) -> None:
    """OpenVINO drops a slice from 0 that GatherElements reads, and then cannot compile an end-to-end YOLO26.

    A start far before the first element means the same, and is left alone.
    """
    known, nodes = constants(model), model.graph.node
    gathered = {node.input[0] for node in nodes if node.op_type == "GatherElements"}
    for node in (node for node in nodes if node.op_type == "Slice" and node.output[0] in gathered):
        for name in known.keys() & node.input[1:2]:
            starts, node.input[1] = numpy_helper.to_array(known[name]), f"{node.output[0]}/starts"
            far = np.where(starts == 0, _FAR_BEFORE, starts).astype(starts.dtype)
            model.graph.initializer.append(numpy_helper.from_array(far, node.input[1]))


def wrap(model: ModelProto, config: ModelConfig, outputs: Mapping[str, tuple[str, int]]) -> None:
    """Make a graph from `with_size` take [1, H, W, 3] RGB from 0 to 255, and give fp32 results.

    `outputs` maps each new name to the graph's own name and its number of axes.
    """
    graph, image = model.graph, inputs(model)[0]
    mean, std, planar, centred, scaled = (f"{IMAGE}/{each}" for each in ("mean", "std", "planar", "centred", "scaled"))
    for name, rgb in ((mean, config.pixel_mean), (std, config.pixel_std)):
        graph.initializer.append(numpy_helper.from_array(np.array(rgb, np.float32).reshape(1, 3, 1, 1), name))
    preparation = [
        helper.make_node("Transpose", [IMAGE], [planar], perm=(0, 3, 1, 2)),
        helper.make_node("Sub", [planar, mean], [centred]),
        helper.make_node("Div", [centred, std], [scaled]),
        helper.make_node("Cast", [scaled], [image.name], to=image.type.tensor_type.elem_type),
    ]
    for position, node in enumerate(preparation):
        graph.node.insert(position, node)
    taken = helper.make_tensor_value_info(IMAGE, TensorProto.FLOAT, (1, *dimensions(image)[2:], 3))
    del graph.input[:], graph.output[:]
    graph.input.append(taken)
    for ours, (theirs, axes) in outputs.items():
        graph.node.append(helper.make_node("Cast", [theirs], [ours], to=TensorProto.FLOAT))
        graph.output.append(helper.make_tensor_value_info(ours, TensorProto.FLOAT, [None] * axes))
    model.ir_version = max(model.ir_version, 4)  # the first in which weights need not be inputs
