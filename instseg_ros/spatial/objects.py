"""Where each instance's visible surface is."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from instseg_ros.core.errors import InputError
from instseg_ros.core.images import Image
from instseg_ros.core.instances import Instances, MaskCrop
from instseg_ros.core.settings import DEFAULT_MAX_POINTS
from instseg_ros.spatial.lens import Lens
from instseg_ros.spatial.surfaces import Floats, Readings, describe

_MIN_POINTS = 5
_MAX_METRES = 1000
_EDGE = 1 / 320  # of the image's width. Masks are unsure this near their outline, and depth mixes surfaces there.
_CROWD, _FEW_POINTS = 20, 50  # more objects than the first share that many objects' points, down to the second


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
        x, y, z = (cv2.Rodrigues(self.box_axes)[0][:, 0] if self.is_located else self.box_size).tolist()
        half = math.hypot(x, y, z) / 2
        scale = math.sin(half) / (2 * half) if half else 0
        return np.array((x * scale, y * scale, z * scale, math.cos(half)))


class _Samples(NamedTuple):
    rows: NDArray[np.intp]  # in the image
    columns: NDArray[np.intp]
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
    size, each_at_most = instances.image_size, min(max_points, max(_CROWD * max_points // len(instances), _FEW_POINTS))
    rows, columns, inner, strides, edges = zip(
        *(_sample(crop, size, each_at_most) for crop in instances.crops), strict=True
    )
    counts, lines = np.array([len(each) for each in rows]), np.concatenate(rows)
    shares = np.empty((len(lines), 2), np.float32)
    shares[:, 0], shares[:, 1] = (np.concatenate(columns) + 0.5) / size[1], (lines + 0.5) / size[0]
    rays, distances = lens.rays(shares).T, _read(depth, shares)
    owners, has_ray, has_reading = (
        np.repeat(np.arange(len(counts)), counts),
        np.isfinite(rays[0] + rays[1]),
        distances > 0,
    )
    usable = has_reading & np.concatenate(inner) & has_ray
    valid_shares = (np.bincount(owners[has_reading], minlength=len(counts)) / np.maximum(counts, 1)).tolist()
    is_located = np.bincount(owners[usable], minlength=len(counts)) >= _MIN_POINTS
    nowhere = (
        np.zeros((0, 3), np.float32),
        np.full(3, np.nan),
        np.full(3, np.nan),
        np.full((3, 3), np.nan),
        np.full(3, np.nan),
    )
    found: Iterator[tuple[Any, ...]] = iter(())
    if is_located.any():
        taken, pixel = has_ray & is_located[owners], lens.width / size[1] / lens.fx  # its width at one metre
        directions = np.ones((3, np.count_nonzero(taken)))
        directions[:2] = rays.compress(taken, 1)
        readings = Readings(
            (is_located.cumsum() - 1)[owners[taken]], directions, distances[taken], usable[taken], lines[taken]
        )
        widths, margins = np.sqrt(counts) * strides * pixel, (2 * np.array(edges) + strides) * pixel
        found = zip(*describe(readings, widths[is_located], margins[is_located]), strict=True)
    return [
        Object3D(share, *(next(found) if flag else nowhere))
        for share, flag in zip(valid_shares, is_located.tolist(), strict=True)
    ]


def _sample(crop: MaskCrop, size: tuple[int, int], max_points: int) -> _Samples:
    mask = crop.pixels().view(np.uint8)
    if not (area := np.count_nonzero(mask)):
        return _Samples(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0, np.bool_), 1, 0)
    edge = max(round(_EDGE * max(size)), 1)
    inner = cv2.erode(mask, np.ones((2 * edge + 1,) * 2, np.uint8), borderValue=(0,))
    if np.count_nonzero(inner) < max(4 * _MIN_POINTS, area / 10):  # a thin object is all edge
        inner, edge = mask, 0
    stride = math.ceil(math.sqrt(area / max_points))
    grid = (slice(stride // 2, None, stride),) * 2
    rows, columns = mask[grid].view(np.bool_).nonzero()
    top, left = crop.y + stride // 2, crop.x + stride // 2
    return _Samples(
        rows * stride + top, columns * stride + left, inner[grid][rows, columns].view(np.bool_), stride, edge
    )


def _read(depth: Image, shares: NDArray[np.float32]) -> Floats:
    """Metres, or 0 where there is no reading."""
    values = depth[(shares[:, 1] * depth.shape[0]).astype(int), (shares[:, 0] * depth.shape[1]).astype(int)]
    if depth.dtype == np.uint16:
        return np.where(values < 0xFFFF, values * 0.001, 0)  # some cameras saturate where they see nothing
    return np.where((values > 1e-4) & (values < _MAX_METRES), values, 0).astype(np.float64)
