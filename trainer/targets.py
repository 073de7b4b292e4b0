"""A view's labels as the losses take them."""

import cv2
import numpy as np
import torch

from instseg_ros.ops.losses import Targets
from instseg_ros.ops.masks import mask_grid

from .views import View, place


def make_targets(view: View) -> Targets:
    height, width = view.bgr.shape[:2]
    cells = np.array(mask_grid((height, width))[::-1])
    boxed = [(patch, box) for patch in view.patches if (box := patch.box)[2] > box[0]]
    labelled = [(patch, box) for patch, box in boxed if patch.label >= 0]
    masks = np.zeros((len(labelled), cells[1], cells[0]), np.uint8)
    stuff = np.full(masks.shape[1:], -1, np.int16)
    scale = 4 * cells / (width, height)
    for mask, (patch, box) in zip(masks, labelled, strict=True):
        low = np.floor(box[:2] * scale / 4).astype(int)
        high = np.minimum(np.ceil(box[2:] * scale / 4).astype(int), cells)
        fine = place(patch.pixels, scale, (patch.x, patch.y) * scale, 4 * np.concatenate((low, high)), 0)
        mask[low[1] : high[1], low[0] : high[0]] = cv2.resize(fine, (high - low).tolist(), interpolation=cv2.INTER_AREA)
        if patch.is_stuff:
            stuff[mask > 127] = patch.label
    objects = [(patch, box) for patch, box in labelled if not patch.is_stuff]
    return Targets(
        torch.tensor([box for _, box in objects], dtype=torch.float32).view(-1, 4),
        torch.tensor([patch.label for patch, _ in objects], dtype=torch.int64),
        torch.from_numpy(masks[[not patch.is_stuff for patch, _ in labelled]]),
        torch.tensor([box for patch, box in boxed if patch.label < 0], dtype=torch.float32).view(-1, 4),
        torch.from_numpy(stuff),
    )
