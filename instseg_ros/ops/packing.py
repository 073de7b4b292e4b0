"""`upsample_masks` with fixed shapes, so that a GPU sends the host packed bits instead of soft masks."""

import torch
from torch import Tensor
from torch.nn import functional as F

from instseg_ros.core.framing import WHOLE, Extent, Size, Span
from instseg_ros.ops.masks import occupied_span


def mask_windows(soft_masks: Tensor, image_size: Size, extent: Extent = WHOLE) -> Tensor:
    """[N, 4] x, y, width and height of the source pixels that each mask can reach."""
    above = soft_masks > 0.5
    y, height = _reach(above.any(2), image_size[0], extent[0])
    x, width = _reach(above.any(1), image_size[1], extent[1])
    return torch.stack((x, y, width, height), 1)


def _reach(occupied: Tensor, pixels: int, span: Span) -> tuple[Tensor, Tensor]:
    first, last = occupied_span(occupied)
    origin, scale = span[0] * occupied.shape[1], pixels / (occupied.shape[1] * (span[1] - span[0]))
    # Interpolation spreads a cell as far as its neighbours' centres.
    start = ((first - (0.5 + origin)) * scale).floor().clamp(0, pixels).long()
    stop = ((last + (1.5 - origin)) * scale).ceil().clamp(0, pixels).long()
    return start, (stop - start).clamp(min=0) * (last >= 0)


def pack_masks(
    soft_masks: Tensor, windows: Tensor, image_size: Size, start: int, count: int, extent: Extent = WHOLE
) -> Tensor:
    """Bytes `start` to `start + count` of all the windows' bits, laid end to end with each padded to a byte."""
    device = soft_masks.device
    areas = windows[:, 2] * windows[:, 3]
    lengths = (areas + 7) // 8
    ends = lengths.cumsum(0)
    byte = torch.arange(start, start + count, device=device)
    owner = torch.searchsorted(ends, byte, right=True).clamp(max=len(windows) - 1)
    left, top, width, height = windows[owner].int()[:, :, None].unbind(1)
    bit = torch.arange(8, device=device, dtype=torch.int32)
    pixel = (byte - (ends - lengths)[owner]).int()[:, None] * 8 + bit
    row = pixel // width.clamp(min=1)
    (y_start, y_stop), (x_start, x_stop) = extent
    centres = (
        x_start + (left + pixel - row * width + 0.5) / (image_size[1] / (x_stop - x_start)),
        y_start + (top + row + 0.5) / (image_size[0] / (y_stop - y_start)),
        ((owner[:, None] + 0.5) / len(windows)).expand(-1, 8),
    )
    grid = torch.stack(centres, 2)[None, None] * 2 - 1
    values = F.grid_sample(soft_masks[None, None], grid, padding_mode="border", align_corners=False)[0, 0, 0]
    return (((values > 0.5) & (pixel < width * height)) * (torch.full_like(bit, 128) >> bit)).sum(1).to(torch.uint8)
