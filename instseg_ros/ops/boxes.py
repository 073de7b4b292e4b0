"""Box geometry. Boxes are x1, y1, x2, y2 unless named as priors (centre and size)."""

import torch
from torch import Tensor

_CENTRE_VARIANCE, _SIZE_VARIANCE = 0.1, 0.2


def grid_priors(rows: int, columns: int, sizes: Tensor) -> Tensor:
    """One prior of each [A, 2] size at every cell's centre, in row, column, size order."""
    y, x = torch.meshgrid((torch.arange(rows) + 0.5) / rows, (torch.arange(columns) + 0.5) / columns, indexing="ij")
    centres = torch.stack((x, y), -1).reshape(-1, 1, 2)
    return torch.cat(torch.broadcast_tensors(centres, sizes[None]), -1).reshape(-1, 4)


def decode_boxes(offsets: Tensor, priors: Tensor) -> Tensor:
    centres = priors[:, :2] + offsets[:, :2] * _CENTRE_VARIANCE * priors[:, 2:]
    halves = priors[:, 2:] * torch.exp(offsets[:, 2:] * _SIZE_VARIANCE) / 2
    return torch.cat((centres - halves, centres + halves), 1)


def pairwise_iou(boxes: Tensor) -> Tensor:
    """[..., N, 4] to [..., N, N]. Empty boxes overlap nothing."""
    left, top, right, bottom = boxes.unbind(-1)

    def overlap(low: Tensor, high: Tensor) -> Tensor:
        end = torch.minimum(high[..., :, None], high[..., None, :])
        return (end - torch.maximum(low[..., :, None], low[..., None, :])).clamp(min=0)

    shared = overlap(left, right) * overlap(top, bottom)
    areas = (right - left) * (bottom - top)
    return shared / (areas[..., :, None] + areas[..., None, :] - shared).clamp(min=1e-12)
