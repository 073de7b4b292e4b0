"""The two ways from frames to packed masks. They differ only in what suits the processor."""

import time
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from instseg_ros.backends.cuda_graph import CudaGraph
from instseg_ros.core.framing import Extent, Size
from instseg_ros.core.instances import MaskCrop
from instseg_ros.models.base import Model, Prediction, Query, Tensors
from instseg_ros.ops.masks import upsample_masks
from instseg_ros.ops.packing import mask_windows, pack_masks
from instseg_ros.pipeline.compilation import Compiled

_MAX_CHUNK_BYTES = 1 << 19


class Found(NamedTuple):
    """One image's result on the host."""

    scores: NDArray[np.float32]
    labels: NDArray[np.int64]
    boxes: NDArray[np.float32]
    crops: list[MaskCrop]
    checksum: float
    warp_errors: NDArray[np.float32]


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._last = time.perf_counter()

    def lap(self, name: str) -> None:
        now = time.perf_counter()
        self.seconds[name], self._last = self.seconds.get(name, 0) + now - self._last, now


class HostProgram:
    """For a CPU: does only the work that the image's content calls for."""

    def __init__(self, compiled: Compiled) -> None:
        self._compiled, self._model = compiled, cast(Model, compiled.model)

    def __call__(
        self, frames: Tensors, min_scores: Tensor, limit: int, memory: Tensors, watch: Stopwatch
    ) -> tuple[list[Found], Tensors]:
        compiled = self._compiled
        lazy = compiled.backend.takes_crops
        query = Query(compiled.shape.size, min_scores, limit, lazy_stages=compiled.stages if lazy else None)
        images = _prepare(compiled, frames)
        watch.lap("resize")
        outputs, memory = self._model.step(compiled.stages, images, memory, lazy)
        watch.lap("network")
        found, memories = [], []
        via = compiled.shape.size if self._model.resizes_twice and compiled.backend.precision == "fp32" else (0, 0)
        for frame, each in zip(frames, zip(*outputs, strict=True), strict=True):
            prediction = self._model.decode(each, query)
            scores, labels, boxes, masks, checksum, errors = (tensor.numpy() for tensor in prediction[:-1])
            memories.append(prediction.memory)
            watch.lap("decode")
            crops = upsample_masks(masks, _size(frame), compiled.framing(_size(frame)).extent, via)
            found.append(Found(scores, labels, boxes, crops, float(checksum), errors))
            watch.lap("masks")
        return found, (*memory, *map(torch.stack, zip(*memories, strict=True)))


class _Packed(NamedTuple):
    table: Tensor  # [batch, N, 13]: score, label, box, window, checksum, warp errors
    bits: Tensor  # the first chunk of each image's packed masks, end to end
    soft_masks: Tensor
    windows: Tensors
    memory: Tensors


class GraphProgram:
    """For a GPU: does the same work for every image, as one CUDA graph from bytes in to bits out."""

    def __init__(self, compiled: Compiled) -> None:
        self._compiled, self._model = compiled, cast(Model, compiled.model)
        self._graph = lru_cache(maxsize=8)(self._make_graph)

    def __call__(
        self, frames: Tensors, min_scores: Tensor, limit: int, memory: Tensors, watch: Stopwatch
    ) -> tuple[list[Found], Tensors]:
        sizes = tuple(map(_size, frames))
        packed = self._graph(sizes, limit, bool(memory))(min_scores, *frames, *memory)
        tables, bits = packed.table.cpu().numpy(), packed.bits.cpu().numpy()
        watch.lap("graph")
        chunks = np.split(bits, np.cumsum([_chunk_bytes(size) for size in sizes])[:-1])
        images = zip(tables, chunks, packed.soft_masks, packed.windows, sizes, strict=True)
        found = [self._unpack(*parts, self._compiled.framing(parts[-1]).extent) for parts in images]
        watch.lap("masks")
        return found, packed.memory

    def _make_graph(self, _sizes: object, limit: int, _propagating: bool) -> Callable[..., _Packed]:
        function = partial(self.on_device, limit)
        return CudaGraph(function) if self._compiled.backend.device.type == "cuda" else function

    def on_device(self, limit: int, min_scores: Tensor, *inputs: Tensor) -> _Packed:
        """What the graph holds. `inputs` are the frames and then the keyframe's memory, if any."""
        compiled = self._compiled
        frames, memory = inputs[: compiled.shape.batch], inputs[compiled.shape.batch :]
        outputs, memory = self._model.step(compiled.stages, _prepare(compiled, frames), memory, False)
        query = Query(compiled.shape.size, min_scores, limit, fixed=True)
        found: Prediction = torch.vmap(lambda each: self._model.decode(each, query))(outputs)
        windows, bits = [], []
        for masks, scores, size in zip(found.masks, found.scores, map(_size, frames), strict=True):
            extent = compiled.framing(size).extent
            windows.append(mask_windows(masks, size, extent) * (scores[:, None] > 0))
            bits.append(pack_masks(masks, windows[-1], size, 0, _chunk_bytes(size), extent))
        status = torch.cat((found.checksum[:, None], found.warp_errors), 1)[:, None].expand(
            -1, found.scores.shape[1], -1
        )
        columns = found.scores[..., None], found.labels[..., None], found.boxes, torch.stack(windows), status
        table = torch.cat([column.float() for column in columns], 2)
        return _Packed(table, torch.cat(bits), found.masks, tuple(windows), (*memory, *found.memory))

    @staticmethod
    def _unpack(
        table: NDArray[np.float32], bits: NDArray[np.uint8], masks: Tensor, windows: Tensor, size: Size, extent: Extent
    ) -> Found:
        rows = table[table[:, 0] > 0]
        rectangles = rows[:, 6:10].astype(np.int64)
        edges = [0, *np.cumsum((rectangles[:, 2] * rectangles[:, 3] + 7) // 8).tolist()]
        # A crowded frame outgrows the graph's chunk, and pays for the rest here.
        rest = (
            pack_masks(masks, windows, size, start, min(_MAX_CHUNK_BYTES, edges[-1] - start), extent).cpu().numpy()
            for start in range(len(bits), edges[-1], _MAX_CHUNK_BYTES)
        )
        bits = np.concatenate([bits[: edges[-1]], *rest])
        crops = [
            MaskCrop(x, y, width, height, bits[start:stop])
            for (x, y, width, height), (start, stop) in zip(rectangles.tolist(), pairwise(edges), strict=True)
        ]
        return Found(rows[:, 0], rows[:, 1].astype(np.int64), rows[:, 2:6], crops, float(table[0, 10]), table[0, 11:])


def _prepare(compiled: Compiled, frames: Sequence[Tensor]) -> Tensor:
    # The code that letterboxed models were trained with resizes bytes.
    may_round = compiled.model.config.letterbox
    images = [compiled.backend.frame(frame, compiled.framing(_size(frame)), may_round) for frame in frames]
    return images[0] if len(images) == 1 else torch.cat(images)


def _size(frame: Tensor) -> tuple[int, int]:
    return frame.shape[0], frame.shape[1]


def _chunk_bytes(size: tuple[int, int]) -> int:
    """Enough for masks whose windows add up to the whole image."""
    return min(size[0] * size[1] // 8 + 1, _MAX_CHUNK_BYTES)
