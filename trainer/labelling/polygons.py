"""From a mask to polygons with few enough corners to edit."""

import cv2
import numpy as np
from numpy.typing import NDArray

from instseg_ros.core.instances import MaskCrop

Polygon = NDArray[np.int32]  # [corners, 2]
_SPECK = 0.01  # of the mask's area; smaller pieces and holes are noise
_MIN_AREA = 4


def to_polygons(mask: MaskCrop) -> list[Polygon]:
    """One for each piece of the mask."""
    if not (area := mask.area):
        return []
    pixels = mask.pixels().view(np.uint8)
    outlines, tree = cv2.findContours(pixels, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE, offset=(mask.x, mask.y))
    tolerance = 0.6 + area**0.5 / 200  # pixels
    simple = {number: cv2.approxPolyDP(each, tolerance, True)[:, 0] for number, each in enumerate(outlines)}
    kept = {number: each for number, each in simple.items() if cv2.contourArea(each) >= max(_SPECK * area, _MIN_AREA)}
    parents = tree[0, :, 3].tolist()
    pieces = {number: each.astype(np.int32) for number, each in kept.items() if parents[number] < 0}
    for number, hole in kept.items():
        if parents[number] in pieces:
            pieces[parents[number]] = _with_hole(pieces[parents[number]], hole.astype(np.int32))
    return list(pieces.values())


def _with_hole(outer: Polygon, hole: Polygon) -> Polygon:
    """labelme's polygons have no holes, so the outline goes in to this one and back along the same line."""
    distances = np.linalg.norm(outer[:, None] - hole, axis=2)
    leave, enter = np.unravel_index(distances.argmin(), distances.shape)
    return np.concatenate((outer[: leave + 1], hole[enter:], hole[: enter + 1], outer[leave:]))
