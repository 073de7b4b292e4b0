"""transformers' image encoder, run so that it exports to a graph that engines build quickly and get right."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AttentionInterface

ATTENTION = "instseg_sam2"
_FEW_QUERIES = 16


def encode(encoder: Any, pixels: Tensor, positions: Tensor) -> list[Tensor]:
    """Features at strides 4, 8 and 16. `positions` is given, as OpenVINO takes a minute to fold their resizing."""
    hidden, stages = encoder.backbone.patch_embed(pixels) + positions, []
    for number, block in enumerate(encoder.backbone.blocks):
        hidden = block(hidden)
        if number in encoder.backbone.stage_ends:
            stages.append(hidden)
    return list(encoder.neck(stages)[0][:0:-1])


def _attend(_: nn.Module, query: Tensor, key: Tensor, value: Tensor, scaling: float, **__: Any) -> tuple[Tensor, None]:
    if query.shape[2] < _FEW_QUERIES:  # OpenVINO's fused bf16 attention is 24% off on these, so it must not see one
        weights = ((query * scaling) @ key.transpose(2, 3)).softmax(3)
        return (weights[..., None] * value[:, :, None]).sum(3).transpose(1, 2), None
    return F.scaled_dot_product_attention(query, key, value, scale=scaling).transpose(1, 2), None


AttentionInterface.register(ATTENTION, _attend)
