"""Depth images and camera calibrations, from sensor_msgs."""

import struct

import cv2
import numpy as np

from instseg_ros.core.errors import InputError
from instseg_ros.core.images import Image
from instseg_ros.io.frames import decode_image
from instseg_ros.io.sensors import Message, format_words, is_compressed, read_pixels
from instseg_ros.spatial.lens import Lens

_SAMPLES = {"16uc1": "u2", "mono16": "u2", "32fc1": "f4"}
_HEADER = struct.Struct("<iff")  # compressedDepth's: a format, and two numbers that undo the quantisation


def to_depth(message: Message) -> Image:
    """uint16 millimetres or float32 metres, as in REP 118."""
    if is_compressed(message):
        return _decompress(message)
    if (sample := _SAMPLES.get(message.encoding.lower())) is None:
        raise InputError(f"depth must be 16UC1 or 32FC1, not {message.encoding[:40]!r}")
    return read_pixels(message, message.height, 1, sample)[..., 0]


def _decompress(message: Message) -> Image:
    words, content = format_words(message), memoryview(message.data)
    if "rvl" in words:
        raise InputError("RVL depth is not supported; set the publisher's compressedDepth format to png")
    has_header = "compresseddepth" in words
    values = decode_image(content[_HEADER.size * has_header :], cv2.IMREAD_UNCHANGED)
    if values.dtype != np.uint16 or values.ndim != 2:
        raise InputError(f"compressed depth must be a 16-bit grey PNG, which this {message.format[:60]!r} is not")
    if words[0] != "32fc1":
        return values
    if not has_header:
        raise InputError("32FC1 depth must be compressed by the compressedDepth transport")
    _, scale, offset = _HEADER.unpack_from(content)
    with np.errstate(all="ignore"):
        return np.float32(scale) / (values - np.float32(offset)) * (values > 0)


def to_lens(info: Message, rectified: bool) -> Lens:
    """A rectified image follows P, and a raw one K and D. Binning needs no care, since a lens fits any scale."""
    matrix = np.reshape(info.p, (3, 4)) if rectified else np.reshape(info.k, (3, 3))
    roi = info.roi
    return Lens(
        width=roi.width or info.width,
        height=roi.height or info.height,
        fx=float(matrix[0, 0]),
        fy=float(matrix[1, 1]),
        cx=float(matrix[0, 2]) - roi.x_offset,
        cy=float(matrix[1, 2]) - roi.y_offset,
        distortion=() if rectified else tuple(info.d),
        model=info.distortion_model,
    )
