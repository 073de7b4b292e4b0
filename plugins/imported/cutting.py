"""Cutting masks at their boxes: roughly before upsampling, to save work, and to the pixel after it."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from instseg_ros.core.instances import Instances, MaskCrop

MARGIN = 2  # cells past a box, which covers all that upsampling reads for the pixels inside it


def cut_near_boxes(masks: Tensor, boxes: Tensor) -> Tensor:
    """For [N, h, w] soft masks and relative boxes."""

    def near(axis: int, cells: int) -> Tensor:
        centres, edges = torch.arange(cells, device=boxes.device) + 0.5, boxes[:, axis::2] * cells
        return ((centres > edges[:, :1] - MARGIN) & (centres < edges[:, 1:] + MARGIN)).to(masks.dtype)

    return masks.mul_(near(1, masks.shape[1])[:, :, None]).mul_(near(0, masks.shape[2])[:, None, :])


def cut_at_boxes(instances: Instances) -> Instances:
    """Keep each pixel whose top left corner is in its box, and drop the instances that have none left."""

    def cut(crop: MaskCrop, box: list[int]) -> MaskCrop:
        left, top, right, bottom = (max(edge - start, 0) for edge, start in zip(box, (crop.x, crop.y) * 2, strict=True))
        return MaskCrop.pack(crop.x + left, crop.y + top, crop.pixels()[top:bottom, left:right])

    crops = list(map(cut, instances.crops, np.ceil(instances.boxes).astype(int).tolist()))
    return replace(instances, crops=crops)[np.array([crop.bits.any() for crop in crops], np.bool_)]
