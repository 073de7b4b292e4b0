"""A stage that is an ONNX graph already, because another tool exported it."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from instseg_ros.backends.openvino_backend import openvino_core
from instseg_ros.core.framing import Size
from instseg_ros.nn.stage import Stage

if TYPE_CHECKING:
    from onnx import ModelProto


class OnnxStage(Stage):
    """Takes one [1, H, W, C] tensor. torch cannot run the graph, so calling the stage runs it on OpenVINO in fp32."""

    def __init__(
        self,
        model: nn.Module,
        graph: "Callable[[Size], ModelProto]",
        source: str,
        outputs: tuple[str, ...],
        comparable: Callable[..., dict[str, Tensor]] | None = None,
        takes_crops: bool = False,
    ) -> None:
        """`graph` makes a new fp32 graph for an input's height and width."""

        @cache
        def reference(size: Size) -> Any:
            core = openvino_core()
            options = {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
            return core.compile_model(core.read_model(graph(size).SerializeToString()), "CPU", options)

        def run(image: Tensor) -> tuple[Tensor, ...]:
            return tuple(map(torch.from_numpy, reference(image.shape[1:3])(image.numpy()).to_tuple()))

        super().__init__(model, run, (source,), outputs, takes_crops=takes_crops)
        self.graph, self._comparable = graph, comparable

    def comparable(self, outputs: tuple[Tensor, ...]) -> dict[str, Tensor]:
        return self._comparable(*outputs) if self._comparable else super().comparable(outputs)


def output_shapes(model: "ModelProto") -> dict[str, tuple[int | None, ...]]:
    """Inferred, since exporters often leave them open. Raises ValueError if the graph does not hold together."""
    try:
        inferred = openvino_core().read_model(model.SerializeToString()).outputs
    except Exception as error:  # each part of OpenVINO has error classes of its own
        reason = " ".join(line for line in str(error).splitlines() if not line.startswith(("Exception from", "Check ")))
        raise ValueError(f"OpenVINO cannot read the graph: {' '.join(reason.split())[:400]}") from error
    shapes = (output.get_partial_shape() for output in inferred)
    return {
        value.name: tuple(side.get_length() if side.is_static else None for side in shape)
        if shape.rank.is_static
        else ()
        for value, shape in zip(model.graph.output, shapes, strict=True)
    }
