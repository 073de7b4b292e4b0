"""Seeded property tests against slow, obvious versions."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from instseg_ros.core.instances import MaskCrop
from instseg_ros.nn.yolact_heads import PROTONET_REACH, protonet
from instseg_ros.ops.anchoring import anchored_scores, make_anchors
from instseg_ros.ops.boxes import decode_boxes, encode_boxes, generalised_iou, pairwise_iou
from instseg_ros.ops.masks import combine_prototypes, upsample_masks
from instseg_ros.ops.nms import fast_nms, vote
from instseg_ros.ops.packing import mask_windows, pack_masks
from instseg_ros.ops.regions import apply_near_boxes
from instseg_ros.ops.warp import cell_size, resize, warp
from support import iou


def random_boxes(count, largest=0.6):
    corners = torch.rand(count, 2) * 1.1 - 0.1
    return torch.cat((corners, corners + largest * torch.rand(count, 2)), 1)


def paste(crop, size):
    mask = np.zeros(size, bool)
    mask[crop.window] = crop.pixels()
    return mask


def on_device(soft, size):
    windows = mask_windows(soft, size)
    lengths = ((windows[:, 2] * windows[:, 3] + 7) // 8).tolist()
    chunks = [pack_masks(soft, windows, size, start, 997) for start in range(0, sum(lengths) + 1, 997)]
    pieces = torch.cat(chunks)[: sum(lengths)].split(lengths)
    return [MaskCrop(*window, bits.numpy()) for window, bits in zip(windows.tolist(), pieces, strict=True)]


@pytest.mark.parametrize("assemble", [lambda soft, size: upsample_masks(soft.numpy(), size), on_device])
@pytest.mark.parametrize("size", [(1, 1), (7, 300), (20, 26), (97, 61), (240, 321)])
def test_cropped_masks_equal_full_size_interpolation(assemble, size):
    torch.manual_seed(size[0])
    soft = combine_prototypes(torch.randn(20, 26, 4), torch.randn(12, 4), random_boxes(12), 1)
    soft[0], soft[1] = 0, 1
    for crop, expected in zip(assemble(soft, size), resize(soft[None], size)[0].numpy(), strict=True):
        clear = np.abs(expected - 0.5) > 1e-4
        assert np.array_equal(paste(crop, size)[clear], expected[clear] > 0.5)


def test_padding_recovers_a_mask_from_a_short_box():
    person = torch.full((100, 100, 1), -9.0)
    person[:, 40:60] = 9
    box = torch.tensor([[0.4, 0.0, 0.6, 0.95]])
    tight, padded = (
        upsample_masks(combine_prototypes(person, torch.ones(1, 1), box, padding).numpy(), (400, 400))[0]
        for padding in (1, 6)
    )
    assert paste(tight, (400, 400)).any(1).sum() == 384
    assert (padded.y, padded.height) == (0, 400)
    assert paste(padded, (400, 400)).any(1).all()


@pytest.mark.parametrize("seed", range(5))
def test_fast_nms_equals_its_definition(seed):
    torch.manual_seed(seed)
    boxes, scores = random_boxes(40) * 0.3 + torch.tensor([0, 0, 0.2, 0.2]), torch.rand(3, 40)

    def overlap(a, b):
        shared = (torch.minimum(a[2:], b[2:]) - torch.maximum(a[:2], b[:2])).clamp(min=0).prod()
        return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)

    expected = []
    for label in range(3):
        order = scores[label].argsort(descending=True)[:25].tolist()
        for rank, row in enumerate(order):
            if all(overlap(boxes[row], boxes[better]) <= 0.5 for better in order[:rank]):
                expected.append((scores[label, row].item(), label, row))
    found = list(zip(*(column.tolist() for column in fast_nms(boxes, scores, 0.5, 25, 75)), strict=True))
    assert 3 < len(expected) < 75
    assert [each for each in found if each[0]] == sorted(expected, reverse=True)


def test_crossed_rods_need_a_higher_nms_iou_and_then_do_not_leak():
    """The limit that docs/models.md states: suppression compares boxes, not masks."""
    boxes, scores = torch.tensor([[0.0, 0, 1, 1], [0.01, 0, 1, 1]]), torch.tensor([[0.9, 0.8]])
    assert [fast_nms(boxes, scores, limit, 200, 9)[0].count_nonzero() for limit in (0.5, 1)] == [1, 2]
    rod = (torch.arange(60)[:, None] - torch.arange(60)).abs() < 3
    rods = torch.stack((rod, rod.flip(1)), 2)
    crops = upsample_masks(combine_prototypes(rods * 18.0 - 9, torch.eye(2), boxes, 1).numpy(), (60, 60))
    assert [iou(paste(crop, (60, 60)), rods[..., index].numpy()) for index, crop in enumerate(crops)] == [1, 1]


@pytest.mark.parametrize("seed", range(20))
@torch.no_grad()
def test_regions_give_what_the_whole_map_gives(seed):
    torch.manual_seed(seed)
    network, features, boxes = protonet(8, 4), 50 * torch.randn(45, 61, 8), random_boxes(seed % 5, 0.2)

    sizes = []

    def run(crop):
        sizes.append(crop.numel())
        return network(crop.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)

    sparse = apply_near_boxes(run, features, boxes, PROTONET_REACH, 2, torch.zeros(90, 122, 4))
    assert sum(sizes) < features.numel()
    masks = [combine_prototypes(each, torch.ones(len(boxes), 4), boxes, 1) for each in (sparse, run(features[None])[0])]
    torch.testing.assert_close(*masks)


def test_a_shift_of_whole_cells_moves_features():
    features = torch.randn(1, 3, 9, 14)
    shift = (cell_size(features) * torch.tensor([2, 1]).view(1, 2, 1, 1)).expand(1, 2, 9, 14)
    torch.testing.assert_close(warp(features, shift), F.pad(features[..., 1:, 2:], (0, 2, 0, 1)), atol=1e-4, rtol=0)


def test_scores_are_inherited_by_one_twin_and_within_limits():
    here, there = torch.tensor([0.1, 0.1, 0.2, 0.2]), torch.tensor([0.6, 0.6, 0.9, 0.9])
    anchors = make_anchors(torch.tensor([0.9, 0.5]), torch.tensor([0, 0]), torch.stack((there, here)))
    right = torch.tensor([0.1, 0, 0.1, 0])
    shift = torch.tensor([-0.2, 0]).view(2, 1, 1).expand(2, 4, 4)
    boxes = torch.stack((here, here + 0.02, here, there)) + right
    scores = anchored_scores(torch.tensor([0.3, 0.3, 0.3, 0.1]), torch.tensor([0, 0, 1, 0]), boxes, shift, anchors)
    assert scores.tolist() == pytest.approx([0.5, 0.3, 0.3, 0.25])


@pytest.mark.parametrize("seed", range(3))
def test_box_encoding_and_generalised_iou(seed):
    torch.manual_seed(seed)
    priors, others = torch.rand(2, 50, 4) + 0.1
    offsets = torch.randn(50, 4)
    boxes, far = decode_boxes(offsets, priors), decode_boxes(offsets, others)
    assert torch.allclose(encode_boxes(boxes, priors), offsets, atol=1e-4)
    assert torch.allclose(generalised_iou(boxes, boxes), torch.ones(50))
    assert (generalised_iou(boxes, far) <= pairwise_iou(boxes, far).diagonal() + 1e-6).all()
    assert generalised_iou(torch.tensor([[0.0, 0, 1, 1]]), torch.tensor([[3.0, 0, 4, 1]])) == -0.5


def test_voting():
    boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 3], [3, 3, 9, 9]])
    assert vote(boxes[:1], boxes, torch.tensor([[0.6, 0.4, 0.9]]), 0.5)[0].tolist() == pytest.approx([2 / 3, 1 / 3, 0])
