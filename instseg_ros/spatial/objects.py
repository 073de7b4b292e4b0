"""Where each instance's visible surface is."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from instseg_ros.core.errors import InputError
from instseg_ros.core.images import Image
from instseg_ros.core.instances import Instances, MaskCrop
from instseg_ros.core.settings import DEFAULT_MAX_POINTS
from instseg_ros.spatial.lens import Lens

Floats = NDArray[np.float64]
_MIN_POINTS = 5
_MAX_METRES = 1000
_EDGE = 1 / 320  # of the image's width. Masks are unsure this near their outline, and depth mixes surfaces there.
_SPREADS = 4.5  # median absolute deviations, which is three standard ones


@dataclass(frozen=True, eq=False)
class Object3D:
    """In metres, in the optical frame. Without enough depth it has no points, and its geometry is NaN."""

    valid_share: float  # of the mask's pixels, that have a reading
    points: NDArray[np.float32]  # [N, 3], without edge pixels and outliers
    centroid: Floats
    box_centre: Floats
    box_axes: Floats  # a rotation whose columns are the long side, the short side and the normal towards the camera
    box_size: Floats

    @property
    def is_located(self) -> bool:
        return bool(len(self.points))

    @property
    def box_quaternion(self) -> Floats:
        """x, y, z, w."""
        turn = cv2.Rodrigues(self.box_axes)[0][:, 0] if self.is_located else self.box_size
        half = math.hypot(*turn) / 2
        return np.append(turn * (math.sin(half) / (2 * half) if half else 0), math.cos(half))


class _Samples(NamedTuple):
    shares: NDArray[np.float32]  # [N, 2], of the image's width and height
    is_inner: NDArray[np.bool_]
    stride: int
    edge: int  # pixels that the inner ones keep from the outline


def locate(instances: Instances, depth: Image, lens: Lens, max_points: int = DEFAULT_MAX_POINTS) -> list[Object3D]:
    """One object for each instance. `depth` is registered to the image, in uint16 millimetres or float metres."""
    if depth.ndim != 2 or not depth.size or (depth.dtype != np.uint16 and depth.dtype.kind != "f"):
        raise InputError(f"expected depth as uint16 or float [height, width], got {depth.dtype} {list(depth.shape)}")
    lens.check_fits("the image", instances.image_size)
    lens.check_fits("the depth image", depth.shape)
    if not len(instances):
        return []
    sampled = [_sample(crop, instances.image_size, max_points) for crop in instances.crops]
    shares = np.concatenate([each.shares for each in sampled])
    rays, distances = lens.rays(shares), _read(depth, shares)
    pixel = lens.width / instances.image_size[1] / lens.fx  # its width at one metre
    edges = np.cumsum([len(each.shares) for each in sampled])[:-1]
    parts = zip(sampled, np.split(rays, edges), np.split(distances, edges), strict=True)
    return [_describe(*each, pixel) for each in parts]


def _sample(crop: MaskCrop, size: tuple[int, int], max_points: int) -> _Samples:
    mask = crop.pixels().view(np.uint8)
    if not (area := np.count_nonzero(mask)):
        return _Samples(np.zeros((0, 2), np.float32), np.zeros(0, np.bool_), 1, 0)
    edge = max(round(_EDGE * max(size)), 1)
    inner = cv2.erode(mask, np.ones((2 * edge + 1,) * 2, np.uint8), borderValue=(0,))
    if np.count_nonzero(inner) < max(4 * _MIN_POINTS, area / 10):  # a thin object is all edge
        inner, edge = mask, 0
    stride = math.ceil(math.sqrt(area / max_points))
    grid = (slice(stride // 2, None, stride),) * 2
    rows, columns = mask[grid].nonzero()
    shares = np.empty((len(rows), 2), np.float32)
    shares[:, 0] = (columns * stride + (crop.x + stride // 2 + 0.5)) / size[1]
    shares[:, 1] = (rows * stride + (crop.y + stride // 2 + 0.5)) / size[0]
    return _Samples(shares, inner[grid][rows, columns].view(np.bool_), stride, edge)


def _read(depth: Image, shares: NDArray[np.float32]) -> Floats:
    """Metres, or 0 where there is no reading."""
    values = depth[(shares[:, 1] * depth.shape[0]).astype(int), (shares[:, 0] * depth.shape[1]).astype(int)]
    if depth.dtype == np.uint16:
        return np.where(values < 0xFFFF, values * 0.001, 0)  # some cameras saturate where they see nothing
    return np.where((values > 1e-4) & (values < _MAX_METRES), values, 0).astype(np.float64)


def _describe(samples: _Samples, rays: NDArray[np.float32], distances: Floats, pixel: float) -> Object3D:
    has_ray, has_reading = np.isfinite(rays[:, 0] + rays[:, 1]), distances > 0
    valid_share = np.count_nonzero(has_reading) / max(len(distances), 1)
    usable = has_reading & samples.is_inner & has_ray
    if np.count_nonzero(usable) < _MIN_POINTS:
        nowhere = np.full(3, np.nan)
        return Object3D(valid_share, np.zeros((0, 3), np.float32), nowhere, nowhere, np.full((3, 3), np.nan), nowhere)
    middle = _median(distances[usable])
    gaps, width = np.abs(distances - middle), math.sqrt(len(distances)) * samples.stride * pixel * middle
    # A flat face has no spread, but the object's other faces are no outliers.
    kept = usable & (gaps <= max(_SPREADS * _median(gaps[usable]), width / 2))
    directions = np.ones((3, len(rays)))
    directions[:2] = rays.T
    seen, depths = directions.compress(kept, 1), distances[kept]
    points = seen * depths
    centroid = _centroid(seen, depths, directions.compress(has_ray & ~usable, 1))
    margin = (2 * samples.edge + samples.stride) * pixel * middle
    return Object3D(valid_share, points.T.astype(np.float32), centroid, *_box(points, margin))


def _median(values: Floats) -> float:
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def _centroid(seen: Floats, depths: Floats, unseen: Floats) -> Floats:
    """Holes and edges are filled from the best plane, so that missing depth does not pull the centroid aside."""
    plane = cv2.solve(seen @ seen.T, (seen @ (1 / depths))[:, None], flags=cv2.DECOMP_SVD)[1][:, 0]
    filled = 1 / np.minimum(np.maximum(plane @ unseen, 1 / depths.max()), 1 / depths.min())
    # A pixel's area grows as the square of its depth.
    areas, filled_areas = depths * depths, filled * filled
    return (seen @ (areas * depths) + unseen @ (filled_areas * filled)) / (areas.sum() + filled_areas.sum())


def _box(points: Floats, margin: float) -> tuple[Floats, Floats, Floats]:
    """The least rectangle in the points' best plane, since principal axes are arbitrary for a square."""
    mean = points.mean(1)
    offsets = points - mean[:, None]
    principal = cv2.eigen(offsets @ offsets.T)[2]
    _, sides, degrees = cv2.minAreaRect((1000 * offsets.T @ principal[:2].T).astype(np.float32))
    angle = math.radians(degrees + 90 * (sides[0] < sides[1]))
    long, normal = math.cos(angle) * principal[0] + math.sin(angle) * principal[1], principal[2]
    (a, b, c), (x, y, z) = normal * math.copysign(1, -normal @ mean), long * math.copysign(1, long[0] + long[1])
    axes = np.array([(x, y, z), (b * z - c * y, c * x - a * z, a * y - b * x), (a, b, c)])
    along = axes @ offsets
    low, high = along.min(1), along.max(1)
    return mean + (low + high) / 2 @ axes, axes.T, high - low + (margin, margin, 0)
