"""Replaying a function's GPU work as one launch."""

from collections.abc import Callable
from typing import Generic, TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")


class CudaGraph(Generic[Result]):
    """Runs `function` plainly once, and as a graph from then on, when each result overwrites the last.

    Inputs may be on the host, and must keep their shapes.
    """

    def __init__(self, function: Callable[..., Result]) -> None:
        self._function = function
        self._stream = torch.cuda.Stream()
        self._inputs: list[Tensor] = []
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *inputs: Tensor) -> Result:
        if not self._inputs:
            return self._warm_up(inputs)
        for fixed, tensor in zip(self._inputs, inputs, strict=True):
            fixed.copy_(tensor)
        if self._graph is None:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._result = self._function(*self._inputs)
            self._graph = graph
        self._graph.replay()
        return self._result

    def _warm_up(self, inputs: tuple[Tensor, ...]) -> Result:
        """cuDNN and TensorRT allocate on their first run, which capture forbids. One-off shapes end here."""
        fixed = [tensor.to("cuda", copy=True) for tensor in inputs]
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = self._function(*fixed)
        self._stream.synchronize()
        self._inputs = fixed
        return result
