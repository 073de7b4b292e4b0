"""Outliers, centroids and boxes, for all objects at once: one at a time, a crowd is mostly call overhead."""

from itertools import pairwise
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
_SPREADS = 4.5  # median absolute deviations, which is three standard ones


class Readings(NamedTuple):
    """Samples in the order of their objects, each of which has a usable one."""

    owners: NDArray[np.intp]
    directions: Floats  # [3, N], at a depth of 1
    distances: Floats
    usable: NDArray[np.bool_]
    lines: NDArray[np.intp]  # image rows


class _Groups:
    """Runs of the last axis."""

    def __init__(self, owners: NDArray[np.intp]) -> None:
        self._counts = np.bincount(owners)
        self.starts = self._counts.cumsum() - self._counts
        self._owners = owners

    def each(self, values: Floats, reduction: np.ufunc = np.add) -> Floats:
        return reduction.reduceat(values, self.starts, -1)

    def mean(self, values: Floats) -> Floats:
        return self.each(values) / self._counts

    def median(self, values: Floats) -> Floats:
        """Of values that are not negative."""
        step = values.max() + 1
        return np.sort(values + step * self._owners)[self.starts + self._counts // 2] - step * np.arange(
            len(self.starts)
        )

    def spread(self, values: Floats) -> Floats:
        return np.repeat(values, self._counts, -1)

    def moments(self, vectors: Floats) -> Floats:
        """[objects, 3, 3] sums of outer products."""
        return self.each(vectors[:, None] * vectors).transpose(2, 0, 1)

    def project(self, axes: Floats, vectors: Floats) -> Floats:
        """[K, N], for [objects, K, 3] axes."""
        return np.einsum("kin,in->kn", self.spread(np.ascontiguousarray(axes.transpose(1, 2, 0))), vectors)

    def split(self, values: NDArray[Any]) -> list[NDArray[Any]]:
        return [values[start:stop] for start, stop in pairwise([*self.starts.tolist(), len(values)])]


def describe(readings: Readings, widths: Floats, margins: Floats) -> tuple[Any, ...]:
    """Each object's points, centroid, box centre, axes and size. Its width and its box's margin are for one metre."""
    owners, directions, distances, usable, lines = readings
    inner = _Groups(owners[usable])
    middles = inner.median(distances[usable])
    gaps = np.abs(distances - middles[owners])
    # A flat face has no spread, but the object's other faces are no outliers.
    kept = usable & (gaps <= np.maximum(_SPREADS * inner.median(gaps[usable]), widths * middles / 2)[owners])
    groups, seen, depths = _Groups(owners[kept]), directions.compress(kept, 1), distances[kept]
    points = seen * depths
    centroids = _centroids(groups, seen, depths, owners[~usable], directions.compress(~usable, 1))
    clouds = groups.split(np.ascontiguousarray(points.T, np.float32))
    return clouds, centroids, *_boxes(groups, points, owners[kept], lines[kept], margins * middles)


def _centroids(groups: _Groups, seen: Floats, depths: Floats, owners: NDArray[np.intp], unseen: Floats) -> Floats:
    """Holes and edges are filled from the best plane, so that missing depth does not pull the centroid aside."""
    nearness = 1 / depths
    planes = np.linalg.pinv(groups.moments(seen), hermitian=True) @ groups.each(seen * nearness).T[:, :, None]
    least, most = (groups.each(nearness, extreme)[owners] for extreme in (np.minimum, np.maximum))
    filled = 1 / np.minimum(np.maximum((planes[:, :, 0].T[:, owners] * unseen).sum(0), least), most)
    # A pixel's area grows as the square of its depth.
    areas, filled_areas = depths * depths, filled * filled
    added = np.array(
        [np.bincount(owners, each, len(planes)) for each in (*(unseen * (filled_areas * filled)), filled_areas)]
    )
    return ((groups.each(seen * (areas * depths)) + added[:3]) / (groups.each(areas) + added[3])).T


def _boxes(
    groups: _Groups, points: Floats, owners: NDArray[np.intp], lines: NDArray[np.intp], margins: Floats
) -> tuple[Floats, Floats, Floats]:
    """The least rectangle in the points' best plane, since principal axes are arbitrary for a square."""
    means = groups.mean(points).T
    offsets = points - groups.spread(means.T)
    principal = np.linalg.eigh(groups.moments(offsets))[1].transpose(0, 2, 1)[:, ::-1]
    # The ends of the image's rows are enough to fix the rectangle's angle.
    breaks = (np.diff(lines) != 0) | (np.diff(owners) != 0)
    is_end = np.append(breaks, True) | np.append(True, breaks)
    ends = _Groups(owners[is_end])
    outlines = np.ascontiguousarray(1000 * ends.project(principal[:, :2], offsets.compress(is_end, 1)).T, np.float32)
    rectangles = map(cv2.minAreaRect, ends.split(outlines))
    angles = np.radians([degrees + 90 * (sides[0] < sides[1]) for _, sides, degrees in rectangles])[:, None]
    long, normal = np.cos(angles) * principal[:, 0] + np.sin(angles) * principal[:, 1], principal[:, 2]
    long *= np.copysign(1, long[:, :2].sum(1, keepdims=True))
    normal = normal * np.copysign(1, -(normal * means).sum(1, keepdims=True))
    axes = np.stack((long, np.cross(normal, long), normal), 1)
    along = groups.project(axes, offsets)
    low, high = (groups.each(along, extreme).T for extreme in (np.minimum, np.maximum))
    centres = means + (((low + high) / 2)[:, None] @ axes)[:, 0]
    return centres, np.ascontiguousarray(axes.transpose(0, 2, 1)), high - low + margins[:, None] * (1, 1, 0)
