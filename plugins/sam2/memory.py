"""What SAM 2.1 remembers of one object. Its size does not depend on how long the stream is."""

import copy
from collections import deque
from typing import Any

import torch
from torch import Tensor, nn

from instseg_ros.models.base import Tensors

FRAMES, POINTERS = 7, 16  # as the model was trained; the seed is one of each
_OLDEST = 1000  # frames; the seed ages no further, so its time code does not drift on an endless stream


class Memoriser(nn.Module):
    """The memory encoder. It is glue, in torch fp32, because bf16 puts its output 11% off."""

    def __init__(self, sam: Any) -> None:
        super().__init__()
        self.encoder = copy.deepcopy(sam.memory_encoder)
        self.absence = nn.Buffer(sam.occlusion_spatial_embedding_parameter.clone())
        self._scale, self._bias = sam.config.sigmoid_scale_for_mem_enc, sam.config.sigmoid_bias_for_mem_enc

    def forward(self, coarse: Tensor, mask: Tensor, is_present: bool) -> Tensor:
        """`mask` holds probabilities at the input's size."""
        features = self.encoder(coarse.float().permute(0, 3, 1, 2), mask * self._scale + self._bias)[0]
        return (features.permute(0, 2, 3, 1) + self.absence * (not is_present)).to(coarse.dtype).contiguous()


class Memory:
    """The seed and the latest frames: each as a map of features, and as a pointer, which sums up the object."""

    def __init__(self, features: Tensor, pointer: Tensor) -> None:
        self._seed_features, self._seed_pointer, self._seed_age = features, pointer, 1
        self._features: deque[Tensor] = deque(maxlen=FRAMES - 1)  # newest first
        self._pointers: deque[Tensor] = deque(maxlen=POINTERS - 1)

    def add(self, features: Tensor, pointer: Tensor) -> None:
        self._features.appendleft(features)
        self._pointers.appendleft(pointer)
        self._seed_age = min(self._seed_age + 1, _OLDEST)

    def inputs(self) -> Tensors:
        """For the `recall` stage. Its shapes are fixed, so the seed fills the places that no frame has yet."""
        frames, pointers = len(self._features), len(self._pointers)
        features = torch.cat([*self._features, *[self._seed_features] * (FRAMES - frames)])
        slots = torch.eye(FRAMES)[[*range(frames), *[FRAMES - 1] * (FRAMES - frames)]]
        summaries = torch.cat([*self._pointers, *[self._seed_pointer] * (POINTERS - pointers)])
        ages = torch.tensor([*range(1, pointers + 1), *[self._seed_age] * (POINTERS - pointers)])
        times = _time_codes(ages / (POINTERS - 1), summaries.shape[1])
        return features, slots.to(features), summaries.to(features), times.to(features)


def _time_codes(times: Tensor, width: int) -> Tensor:
    angles = times[:, None] / 10_000 ** (torch.arange(width // 2) // 2 * 4 / width)
    return torch.cat((angles.sin(), angles.cos()), 1)
