"""More training frames from the only labelled one: the object, warped and pasted on its inpainted background."""

from collections.abc import Iterator

import cv2
import numpy as np

from instseg_ros.core.images import Image

_INPAINT_STRIDE = 4  # the filling is a blur anyway, and its cost grows with the area
# Turn in degrees, scale, whether mirrored, blur in pixels, and the centre as shares of the frame.
_POSES = (
    (12, 1.0, True, 0, (0.3, 0.55)),
    (-25, 0.75, False, 5, (0.7, 0.4)),
    (8, 1.35, False, 0, (0.6, 0.6)),
    (35, 0.9, False, 3, (0.35, 0.4)),
)


def warped_pastes(bgr: Image, mask: Image) -> Iterator[tuple[Image, Image]]:
    """Images, and their masks. `mask` is uint8, 255 on the object, and may be smaller than the image."""
    size = bgr.shape[1], bgr.shape[0]
    alpha = cv2.resize(mask, size)
    background = _without_object(bgr, alpha)
    x, y, width, height = cv2.boundingRect(alpha)
    centre = x + width / 2, y + height / 2
    for turn, scale, mirrored, blur, place in _POSES:
        matrix = cv2.getRotationMatrix2D((0, 0), turn, min(scale, max(size[0] / (width + 1), size[1] / (height + 1))))
        matrix[:, 0] *= -1 if mirrored else 1
        matrix[:, 2] = np.multiply(place, size) - matrix[:, :2] @ centre
        moved, cover = cv2.warpAffine(bgr, matrix, size), cv2.warpAffine(alpha, matrix, size)
        pasted = cv2.copyTo(
            cv2.blur(moved, (blur, 1)) if blur else moved, (cover > 127).view(np.uint8), background.copy()
        )
        yield pasted, cv2.resize(cover, mask.shape[::-1], interpolation=cv2.INTER_AREA)


def _without_object(bgr: Image, alpha: Image) -> Image:
    height, width = alpha.shape
    small = width // _INPAINT_STRIDE, height // _INPAINT_STRIDE
    hole = cv2.dilate(cv2.resize(alpha, small, interpolation=cv2.INTER_AREA), np.ones((3, 3), np.uint8))
    filled = cv2.inpaint(cv2.resize(bgr, small, interpolation=cv2.INTER_AREA), hole, 1, cv2.INPAINT_TELEA)
    return cv2.copyTo(cv2.resize(filled, (width, height)), cv2.resize(hole, (width, height)), bgr.copy())
