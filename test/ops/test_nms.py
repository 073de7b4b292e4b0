import numpy as np
import pytest
import torch
from torch.nn import functional as F

from instseg_ros.ops.nms import Suppression, box_ious, mask_ious, suppress
from instseg_ros.ops.rois import crop_boxes, paste_boxes


def greedy(ious, scores, decay):
    scores, final = scores.copy(), np.zeros_like(scores)
    while scores.any():
        best = scores.argmax()
        final[best], scores = scores[best], scores * decay(ious[best])
        scores[best] = 0
    return final


def matrix(ious, scores):
    worst = [max(ious[:row, row], default=0) for row in range(len(scores))]
    decays = [[np.exp(-2 * ious[i, j] ** 2) / np.exp(-2 * worst[i] ** 2) for i in range(j)] for j in range(len(scores))]
    return scores * [min(each, default=1) for each in decays]


DEFINITIONS = {
    "hard": lambda ious, scores: greedy(ious, scores, lambda row: row <= 0.4),
    "soft": lambda ious, scores: greedy(ious, scores, lambda row: np.exp(-2 * row**2)),
    "fast": lambda ious, scores: scores * [all(ious[:row, row] <= 0.4) for row in range(len(scores))],
    "matrix": matrix,
}


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("method", DEFINITIONS)
def test_each_method_follows_its_definition(method, fixed):
    torch.manual_seed(0)
    for count in (0, 1, 40, 40, 40):
        corners, scores = torch.rand(count, 2) / 2, torch.rand(count).sort(descending=True).values
        ious = box_ious(torch.cat((corners, corners + 0.4), 1), torch.randint(2, (count,)))
        kept, rows = suppress(ious, scores, Suppression(method, 0.4, count, 15, fixed))
        expected = DEFINITIONS[method](ious.numpy(), scores.numpy())
        np.testing.assert_allclose(kept[kept > 0], np.sort(expected[expected > 0])[::-1][:15], rtol=1e-4)
        np.testing.assert_allclose(kept, expected[rows.numpy()], rtol=1e-4)


@pytest.mark.parametrize("fixed", [False, True])
def test_mask_overlaps_are_exact_in_chunks(fixed):
    torch.manual_seed(0)
    masks, labels = F.pad(torch.rand(90, 200, 260) < torch.rand(90, 1, 1), (3, 9, 5, 0)), torch.randint(20, (90,))
    ious = mask_ious(masks, labels, fixed)
    for first, second in [
        *torch.randint(90, (30, 2)).tolist(),
        *(labels[:, None] == labels).triu(1).nonzero()[:30].tolist(),
    ]:
        expected = (masks[first] & masks[second]).sum() / (masks[first] | masks[second]).sum()
        assert abs(ious[first, second] - expected * (labels[first] == labels[second])) < 1e-6


def test_packed_overlaps_equal_multiplied_ones():
    random = np.random.default_rng(0)
    for count, height, width in ((0, 9, 9), (1, 5, 3), (2, 1, 1), (60, 23, 37), (60, 40, 3), (200, 31, 64)):
        masks = torch.zeros(count, height, width, dtype=torch.bool)
        for mask, (top, left, rows, columns) in zip(
            masks, random.integers((height, width) * 2, size=(count, 4)), strict=True
        ):
            mask[top : top + rows, left : left + columns] = True
        labels = torch.from_numpy(random.integers(2, size=count))
        torch.testing.assert_close(mask_ious(masks, labels), mask_ious(masks, labels, fixed=True))


def test_cropping_and_pasting_keep_positions():
    y, x = torch.meshgrid((torch.arange(60) + 0.5) / 60, (torch.arange(80) + 0.5) / 80, indexing="ij")
    boxes = torch.tensor([[0.2, 0.1, 0.7, 0.5], [0.513, 0.42, 0.9, 0.93]])
    crops = crop_boxes(torch.stack((x, y)), boxes, 10)
    shares = (torch.arange(10) + 0.5) / 10
    torch.testing.assert_close(crops[:, 0, 0], boxes[:, :1] + (boxes[:, 2:3] - boxes[:, :1]) * shares)
    torch.testing.assert_close(crops[:, 1, :, 0], boxes[:, 1:2] + (boxes[:, 3:] - boxes[:, 1:2]) * shares)
    torch.testing.assert_close(paste_boxes(crops[:, 0], boxes, (60, 80))[0, 10:25, 20:50], x[10:25, 20:50])
    areas = paste_boxes(torch.ones(2, 4, 4), boxes, (60, 80)).mean((1, 2))
    torch.testing.assert_close(areas, (boxes[:, 2:] - boxes[:, :2]).prod(1))
