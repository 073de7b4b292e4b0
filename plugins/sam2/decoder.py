"""SAM 2.1's light part, from features and a prompt to a mask. Prompts vary in length, so it is glue, in torch fp32."""

import copy
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from instseg_ros.core.errors import BackendError
from instseg_ros.models.base import Tensors

_NO_POINT, _CLICK, _TOP_LEFT, _BOTTOM_RIGHT = -1, 1, 2, 3


class Decoded(NamedTuple):
    logits: Tensor  # [1, 1, H, W], at stride 4
    quality: float  # the model's estimate of the mask's IoU
    is_present: bool
    pointer: Tensor  # [1, C]


class Decoder(nn.Module):
    """Each method takes the three levels of features. Points are in the input's pixels."""

    def __init__(self, sam: Any) -> None:
        super().__init__()
        # Copies, since this moves to the engine's device and the model stays where it is.
        self.prompt_encoder, self.mask_decoder = copy.deepcopy(sam.prompt_encoder), copy.deepcopy(sam.mask_decoder)
        self.shrink_mask, self.to_pointer = copy.deepcopy(sam.mask_downsample), copy.deepcopy(sam.object_pointer_proj)
        self.positions = nn.Buffer(sam.get_image_wide_positional_embeddings())
        self.no_memory = nn.Buffer(sam.no_memory_embedding.clone())
        self.no_object = nn.Buffer(sam.no_object_pointer.clone())

    def in_box(self, levels: Tensors, corners: Tensor) -> Decoded:
        return self._decode(self._unaided(levels), corners, [_TOP_LEFT, _BOTTOM_RIGHT])

    def at_clicks(self, levels: Tensors, clicks: Tensor) -> Decoded:
        return self._decode(self._unaided(levels), clicks, [_CLICK] * len(clicks))

    def follow(self, levels: Tensors) -> Decoded:
        """The coarse level has attended to the object's memory, and is the only prompt."""
        return self._decode(levels, torch.zeros(1, 2), [_NO_POINT])

    def pointer_of(self, levels: Tensors, mask: Tensor) -> Tensor:
        return self._decode(levels, torch.zeros(1, 2), [_NO_POINT], self.shrink_mask(mask)).pointer

    def _unaided(self, levels: Tensors) -> Tensors:
        return *levels[:2], levels[2] + self.no_memory

    def _decode(self, levels: Tensors, points: Tensor, kinds: list[int], mask: Tensor | None = None) -> Decoded:
        *detail, coarse = (level.float().permute(0, 3, 1, 2) for level in levels)
        labels = torch.tensor([[kinds]], device=coarse.device)
        sparse, dense = self.prompt_encoder(points[None, None].to(coarse), labels, None, mask)
        logits, qualities, tokens, presence = self.mask_decoder(
            image_embeddings=coarse,
            image_positional_embeddings=self.positions,
            sparse_prompt_embeddings=sparse,
            dense_prompt_embeddings=dense,
            multimask_output=len(kinds) == 1,  # one point may mean a part or the whole, so three masks compete
            high_resolution_features=detail,
        )
        if not math.isfinite(float(logits.sum())):
            raise BackendError("the engine gave values that are not finite")
        best, is_present = int(qualities.argmax()), bool(presence > 0)
        pointer = self.to_pointer(tokens[0, :, best]) if is_present else self.no_object
        return Decoded(logits[:, :, best], float(qualities.max()), is_present, pointer)
