"""A frozen trunk's features on disk, so that a CPU spends its time on the heads."""

import hashlib
import zlib
from collections import OrderedDict
from collections.abc import Callable, Hashable
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from instseg_ros.core.files import write_atomically
from instseg_ros.ops.losses import Targets

from ..frozen import Features

VIEWS = 4096  # at most; about 3 MB each


class Shelf:
    """Files are named by their content's source, so runs that draw the same views can share a folder."""

    def __init__(self, folder: Path, is_kept: bool, trunk: Callable[[Tensor], Features], digest: str) -> None:
        self._folder, self._is_kept, self._trunk, self._digest = folder, is_kept, trunk, digest
        self._views: OrderedDict[Hashable, tuple[Path, bytes]] = OrderedDict()

    def get(
        self, name: Hashable, draw: Callable[[], tuple[Tensor, Targets]], dtype: torch.dtype
    ) -> tuple[Features, Targets]:
        if name not in self._views:
            image, targets = draw()
            path = self._folder / f"{hashlib.sha256(self._digest.encode() + image.numpy().tobytes()).hexdigest()}"
            if not path.exists():
                write_atomically(path, _pack(self._trunk(image[None])))
            self._views[name] = path, zlib.compress(safetensors.torch.save(targets._asdict()), 1)
            if len(self._views) > 2 * VIEWS:
                oldest = self._views.popitem(last=False)[1][0]
                if not self._is_kept and all(oldest != other for other, _ in self._views.values()):
                    oldest.unlink(missing_ok=True)
        path, labels = self._views[name]
        stored = safetensors.torch.load_file(path)
        levels = (stored[f"values{n}"].to(dtype).mul_(stored[f"scales{n}"].to(dtype)) for n in range(len(stored) // 2))
        return tuple(level.permute(0, 3, 1, 2) for level in levels), Targets(
            **safetensors.torch.load(zlib.decompress(labels))
        )


def _pack(levels: Features) -> bytes:
    """As bytes, with a scale for each channel."""
    tensors = {}
    for number, level in enumerate(levels):
        values = level.permute(0, 2, 3, 1).float()
        scales = (values.abs().amax((0, 1, 2)) / 127).clamp(min=1e-8)
        tensors[f"values{number}"] = (values / scales).round().to(torch.int8).contiguous()
        tensors[f"scales{number}"] = scales
    return safetensors.torch.save(tensors)
