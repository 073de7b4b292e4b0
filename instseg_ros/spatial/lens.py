"""From pixels to rays, in the optical frame: x right, y down, z forward."""

import math
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from instseg_ros.core.errors import InputError
from instseg_ros.core.images import Image

_COEFFICIENTS = {"plumb_bob": (4, 5), "rational_polynomial": (8, 12, 14), "equidistant": (4,)}
_NODES = 129  # a side, between which rays are interpolated
_MAX_SLOPE = 100  # of a ray; past it lie a fisheye's corners, where depth along z means nothing
_REMAP_ROW = 1024


@dataclass(frozen=True)
class Lens:
    """A calibration as CameraInfo gives it. It serves any image of the same proportions."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()
    model: str = "plumb_bob"

    def __post_init__(self) -> None:
        object.__setattr__(self, "distortion", tuple(map(float, self.distortion)) if any(self.distortion) else ())
        numbers = self.fx, self.fy, self.cx, self.cy, *self.distortion
        if not all(map(math.isfinite, numbers)) or min(self.fx, self.fy, self.width, self.height) < 1:
            raise InputError(
                f"the camera is not calibrated: it states a size of {self.width}x{self.height}, a focal length of "
                f"{self.fx:g} by {self.fy:g} and a centre of {self.cx:g}, {self.cy:g}"
            )
        if self.distortion and len(self.distortion) not in _COEFFICIENTS.get(self.model, ()):
            raise InputError(
                f"cannot undo {self.model[:40]!r} distortion with {len(self.distortion)} coefficients; "
                f"known models are {', '.join(_COEFFICIENTS)}"
            )

    def check_fits(self, what: str, size: tuple[int, ...]) -> None:
        if abs(size[1] * self.height / (size[0] * self.width) - 1) > 0.01:
            raise InputError(f"{what} is {size[1]}x{size[0]}, but the calibration is for {self.width}x{self.height}")

    def rays(self, shares: NDArray[np.float32]) -> NDArray[np.float32]:
        """x/z and y/z for [N, 2] positions, given as shares of the width and height. NaN where there is no ray."""
        # remap takes no side of 32,767 or more.
        places = np.resize(shares * np.float32(_NODES - 1), (len(shares) // _REMAP_ROW + 1, _REMAP_ROW, 2))
        rays: Image = cv2.remap(_ray_grid(self), places, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        return rays.reshape(-1, 2)[: len(shares)]


@lru_cache(maxsize=64)
def _ray_grid(lens: Lens) -> NDArray[np.float32]:
    edges = (np.linspace(0, side, _NODES) - 0.5 for side in (lens.width, lens.height))  # pixel centres are whole
    pixels = np.stack(np.meshgrid(*edges), 2).reshape(-1, 1, 2)
    matrix = np.array([[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1.0]])
    distortion = np.array(lens.distortion or (0.0,) * 4)
    if lens.model == "equidistant":
        rays = cv2.fisheye.undistortPoints(pixels, matrix, distortion)
    else:
        # The default five iterations leave a wide lens's corners pixels out. OpenCV 5 merged the two functions.
        undistort = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)
        criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 0.01
        rays = undistort(pixels, matrix, distortion, R=None, P=None, criteria=criteria)
    return np.where(np.abs(rays) < _MAX_SLOPE, rays, np.nan).astype(np.float32).reshape(_NODES, _NODES, 2)
