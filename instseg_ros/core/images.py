"""What counts as an image: BGR uint8, within stated limits."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from instseg_ros.core.errors import InputError

Image = NDArray[Any]  # uint8 [height, width, 3]; OpenCV's stubs do not track the dtype

MAX_SIDE = 16_384
MAX_PIXELS = 1 << 26


def check_size(height: int, width: int) -> None:
    if height < 1 or width < 1:
        raise InputError(f"the image is empty ({width}x{height})")
    if max(height, width) > MAX_SIDE or height * width > MAX_PIXELS:
        raise InputError(
            f"the image is {width}x{height}; the limits are {MAX_SIDE} pixels a side and {MAX_PIXELS} in all"
        )


def check_image(image: object) -> Image:
    """Return `image` as a contiguous array, or say why it is not a BGR image."""
    if not isinstance(image, np.ndarray):
        raise InputError(f"expected a BGR image as a NumPy array, got {type(image).__name__}")
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3:
        raise InputError(f"expected a BGR image, uint8 [height, width, 3], got {image.dtype} {list(image.shape)}")
    check_size(*image.shape[:2])
    return np.require(image, requirements=["C", "W"])  # torch takes no read-only array
