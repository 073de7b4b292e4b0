"""Rendered scenes whose geometry is known."""

import cv2
import numpy as np

from instseg_ros import Instances, Lens
from instseg_ros.core.instances import MaskCrop

PINHOLE = Lens(640, 480, 525, 520, 322.3, 236.1)
LENSES = {
    "pinhole": PINHOLE,
    "plumb_bob": Lens(640, 480, 525, 520, 322.3, 236.1, (-0.3, 0.1, 0.001, -0.002, 0)),
    "rational": Lens(640, 480, 500, 500, 320, 240, (0.5, -2.6, 0, 0, 1.5, 0.4, -2.4, 1.4), "rational_polynomial"),
    "fisheye": Lens(640, 480, 380, 380, 320, 240, (-0.02, 0.04, -0.03, 0.005), "equidistant"),
}


def project(points, lens):
    """Forwards, which is the other way from the code under test."""
    matrix = np.array([[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1.0]])
    model = cv2.fisheye if lens.model == "equidistant" else cv2
    distortion = np.array(lens.distortion or (0.0,) * 4)
    return model.projectPoints(points[:, None], np.zeros(3), np.zeros(3), matrix, distortion)[0][:, 0]


def render(points, lens, background):
    """A mask and depth in metres, from points that cover a surface densely."""
    columns, rows = project(points, lens).round().astype(int).T
    counts, sums = np.zeros((2, lens.height, lens.width))
    np.add.at(counts, (rows, columns), 1)
    np.add.at(sums, (rows, columns), points[:, 2])
    mask = counts > np.median(counts[counts > 0]) / 2
    return mask, np.where(mask, sums / np.maximum(counts, 1), background).astype(np.float32)


def plate(random):
    """Its points, centre, axes and sides: about 1 m away, anywhere in view, and tilted by up to 40 degrees."""
    centre, sides = random.uniform((-0.35, -0.22, 0.95), (0.35, 0.22, 1.05)), random.uniform((0.12, 0.05), (0.2, 0.1))
    tilt, turn = np.append(random.uniform(-0.5, 0.5, 2), 0), np.array([0, 0, random.uniform(0, np.pi)])
    axes = cv2.Rodrigues(tilt)[0] @ cv2.Rodrigues(turn)[0]
    grid = np.stack(np.meshgrid(*(np.arange(-side / 2, side / 2, 6e-4) for side in sides)), 2).reshape(-1, 2)
    return centre + grid @ axes[:, :2].T, centre, axes, sides


def spoil(mask, depth, random):
    """As a real sensor and network do: 3 mm of noise, holes, speckles, flying edge pixels and a mask that spills."""
    kernel = np.ones((3, 3), np.uint8)
    spilt = cv2.dilate(mask.view(np.uint8), kernel) > 0
    edge = spilt & ~cv2.erode(mask.view(np.uint8), kernel).view(bool)
    depth = np.where(edge, cv2.blur(depth, (3, 3)), depth) + random.normal(0, 0.003, depth.shape)
    chance = random.random(depth.shape)
    depth[chance < 0.02] *= random.uniform(0.3, 3, (chance < 0.02).sum())
    depth[chance > 0.85] = 0
    columns = mask.nonzero()[1]
    depth[:, : int(np.quantile(columns, 0.3))] = 0  # a whole side, as in a stereo shadow
    return spilt, depth.astype(np.float32)


def instances_of(*masks):
    crops = [MaskCrop.around(mask) for mask in masks]
    boxes = np.array([crop.box for crop in crops], np.float32)
    return Instances(
        boxes, np.ones(len(masks), np.float32), np.zeros(len(masks), int), ["part"] * len(masks), crops, masks[0].shape
    )
