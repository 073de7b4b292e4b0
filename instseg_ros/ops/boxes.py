"""Box geometry. Boxes are x1, y1, x2, y2 unless named as priors (centre and size)."""

import torch
from torch import Tensor

_CENTRE_VARIANCE, _SIZE_VARIANCE = 0.1, 0.2


def grid_priors(rows: int, columns: int, sizes: Tensor) -> Tensor:
    """One prior of each [A, 2] size at every cell's centre, in row, column, size order."""
    y, x = torch.meshgrid((torch.arange(rows) + 0.5) / rows, (torch.arange(columns) + 0.5) / columns, indexing="ij")
    centres = torch.stack((x, y), -1).reshape(-1, 1, 2)
    return torch.cat(torch.broadcast_tensors(centres, sizes[None]), -1).reshape(-1, 4)


def to_priors(boxes: Tensor) -> Tensor:
    return torch.cat(((boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]), 1)


def relative(boxes: Tensor, size: tuple[int, int]) -> Tensor:
    """From pixels to shares of the width and height."""
    return torch.stack([side / size[1 - place % 2] for place, side in enumerate(boxes.unbind(1))], 1)


def decode_boxes(offsets: Tensor, priors: Tensor) -> Tensor:
    centres = priors[:, :2] + offsets[:, :2] * _CENTRE_VARIANCE * priors[:, 2:]
    halves = priors[:, 2:] * torch.exp(offsets[:, 2:] * _SIZE_VARIANCE) / 2
    return torch.cat((centres - halves, centres + halves), 1)


def encode_boxes(boxes: Tensor, priors: Tensor) -> Tensor:
    centres = ((boxes[:, :2] + boxes[:, 2:]) / 2 - priors[:, :2]) / (_CENTRE_VARIANCE * priors[:, 2:])
    return torch.cat((centres, ((boxes[:, 2:] - boxes[:, :2]) / priors[:, 2:]).log() / _SIZE_VARIANCE), 1)


def pairwise_iou(first: Tensor, second: Tensor) -> Tensor:
    """[..., N, 4] and [..., M, 4] to [..., N, M]. Empty boxes overlap nothing."""
    # Each coordinate is made contiguous, which lets the N x M operations vectorise.
    rows, columns = first.movedim(-1, 0).contiguous()[..., :, None], second.movedim(-1, 0).contiguous()[..., None, :]

    def overlap(axis: int) -> Tensor:
        return (rows[axis + 2].minimum(columns[axis + 2]) - rows[axis].maximum(columns[axis])).relu_()

    def area(boxes: Tensor) -> Tensor:
        return (boxes[2] - boxes[0]) * (boxes[3] - boxes[1])

    shared = overlap(0) * overlap(1)
    return shared / (area(rows) + (area(columns) + 1e-12) - shared)


def generalised_iou(first: Tensor, second: Tensor) -> Tensor:
    """Row by row: IoU, less the share of the enclosing box that neither covers (Rezatofighi et al., 2019)."""
    shared = (first[:, 2:].minimum(second[:, 2:]) - first[:, :2].maximum(second[:, :2])).relu().prod(1)
    union = (first[:, 2:] - first[:, :2]).prod(1) + (second[:, 2:] - second[:, :2]).prod(1) - shared
    hull = (first[:, 2:].maximum(second[:, 2:]) - first[:, :2].minimum(second[:, :2])).prod(1)
    return shared / union + union / hull - 1
