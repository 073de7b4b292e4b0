import cv2
import numpy as np
import pytest

from instseg_ros import InstsegError, Lens, locate
from scenes import LENSES, PINHOLE, instances_of, plate, project, render, spoil


@pytest.mark.parametrize("name", LENSES)
def test_spoilt_plates_are_placed_within_5_mm(name):
    random, lens = np.random.default_rng(0), LENSES[name]
    for _ in range(8):
        points, centre, axes, _ = plate(random)
        mask, depth = spoil(*render(points, lens, 1.5), random)
        (found,) = locate(instances_of(mask), depth, lens)
        assert np.linalg.norm(found.centroid - centre) < 0.005
        assert 0.5 < found.valid_share < 0.7
        assert np.quantile(np.abs((found.points - centre) @ axes[:, 2]), 0.99) < 0.015


def test_boxes_follow_the_plate():
    random = np.random.default_rng(1)
    for _ in range(8):
        points, centre, axes, sides = plate(random)
        mask, depth = render(points, PINHOLE, 1.5)
        (found,) = locate(instances_of(mask), (1000 * depth).round().astype(np.uint16), PINHOLE)
        assert np.abs(found.box_size - (*sides, 0)).max() < 0.01
        assert np.linalg.norm(found.box_centre - centre) < 0.004
        assert np.abs(np.diag(found.box_axes.T @ axes)).min() > 0.995
        assert found.box_axes[:, 2] @ centre < 0
        *vector, w = found.box_quaternion
        turned = cv2.Rodrigues(np.array(vector) / np.linalg.norm(vector) * 2 * np.arccos(w))[0]
        assert np.allclose(turned, found.box_axes, atol=1e-4)


@pytest.mark.parametrize("name", LENSES)
def test_rays_undo_projection(name):
    lens = LENSES[name]
    points = np.random.default_rng(2).uniform((-0.55, -0.4, 1), (0.55, 0.4, 1), (40_000, 3))
    shares = (project(points, lens) + 0.5) / (lens.width, lens.height)
    assert np.abs(lens.rays(shares.astype(np.float32)) - points[:, :2]).max() < 5e-4


def test_both_units_and_any_resolution_give_the_same_plane():
    mask = np.zeros((480, 640), bool)
    mask[100:200, 300:420] = True
    metres, millimetres = np.full((480, 640), 0.75, np.float32), np.full((480, 640), 750, np.uint16)
    metres[100:110], metres[110:120], metres[120:125], millimetres[100:125] = np.nan, np.inf, 0, 0
    found = [locate(instances_of(mask), each, PINHOLE)[0] for each in (metres, millimetres, millimetres[::2, ::2])]
    for each in found:
        assert each.centroid == pytest.approx([0.75 * 37.2 / 525, 0.75 * -86.6 / 520, 0.75], abs=1e-3)
        assert each.valid_share == pytest.approx(0.75, abs=0.03)


def test_thin_empty_and_unseen_objects():
    thin, empty, unseen = np.zeros((3, 480, 640), bool)
    thin[50:52, 100:200], unseen[300:350, 100:150] = True, True
    depth = np.ones((480, 640), np.float32)
    depth[250:] = 0
    found = locate(instances_of(thin, empty, unseen), depth, PINHOLE)
    assert [(each.is_located, each.valid_share) for each in found] == [(True, 1), (False, 0), (False, 0)]
    assert np.isnan([*found[2].centroid, *found[2].box_quaternion]).all()


@pytest.mark.parametrize("focal", [0, np.inf, np.nan, -500])
def test_a_calibration_must_be_real(focal):
    with pytest.raises(InstsegError, match="not calibrated"):
        Lens(640, 480, focal, focal, 320, 240)


def test_depth_of_other_proportions_is_refused():
    with pytest.raises(InstsegError, match="depth image is 848x480"):
        locate(instances_of(np.ones((480, 640), bool)), np.ones((480, 848), np.uint16), PINHOLE)


def test_an_object_is_placed_the_same_alone_and_among_others():
    random = np.random.default_rng(3)
    depth = random.normal(1, 0.003, (480, 640)) + np.linspace(0, 2, 640)
    depth[random.random(depth.shape) < 0.1], depth[:60, :80] = 0, 0
    masks = np.zeros((48, 480, 640), bool)
    for number, mask in enumerate(masks):
        height, width = random.integers(0, 55, 2)
        mask[60 * (number // 8) :, 80 * (number % 8) :][:height, :width] = True
    together = locate(instances_of(*masks[:20]), depth, PINHOLE)
    assert 10 < sum(each.is_located for each in together) < 20
    for mask, found in zip(masks, together, strict=False):
        (alone,) = locate(instances_of(mask), depth, PINHOLE)
        for field in ("valid_share", "points", "centroid", "box_centre", "box_axes", "box_size"):
            np.testing.assert_allclose(getattr(found, field), getattr(alone, field), atol=1e-6)
    assert sum(len(each.points) for each in locate(instances_of(*masks), depth, PINHOLE, 200)) <= 20 * 200
