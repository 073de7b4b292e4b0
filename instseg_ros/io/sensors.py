"""sensor_msgs images as NumPy. cv_bridge is not used, because its binaries tie a node to one NumPy."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from instseg_ros.core.errors import InputError
from instseg_ros.core.images import Image, check_size
from instseg_ros.io.frames import decode_image

Message = Any  # from rclpy or from a bag, which name their fields alike


class _Layout(NamedTuple):
    channels: int
    sample_bytes: int
    conversion: int | None  # OpenCV's code for the way to BGR


_AT_BOTH_DEPTHS = {
    "bgr": (3, None),
    "rgb": (3, cv2.COLOR_RGB2BGR),
    "bgra": (4, cv2.COLOR_BGRA2BGR),
    "rgba": (4, cv2.COLOR_RGBA2BGR),
    "mono": (1, cv2.COLOR_GRAY2BGR),
    # OpenCV names a mosaic by its second row, and ROS by its first.
    "bayer_rggb": (1, cv2.COLOR_BayerBG2BGR),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2BGR),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2BGR),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2BGR),
}
_YUV = {
    "yuv422": _Layout(2, 1, cv2.COLOR_YUV2BGR_UYVY),
    "uyvy": _Layout(2, 1, cv2.COLOR_YUV2BGR_UYVY),
    "yuv422_yuy2": _Layout(2, 1, cv2.COLOR_YUV2BGR_YUY2),
    "yuyv": _Layout(2, 1, cv2.COLOR_YUV2BGR_YUY2),
    "nv12": _Layout(1, 1, cv2.COLOR_YUV2BGR_NV12),
    "nv21": _Layout(1, 1, cv2.COLOR_YUV2BGR_NV21),
}
ENCODINGS = _YUV | {
    f"{name}{8 * size}": _Layout(channels, size, conversion)
    for name, (channels, conversion) in _AT_BOTH_DEPTHS.items()
    for size in (1, 2)
}
# What cv_bridge calls an OpenCV image when it is not told the encoding.
ENCODINGS |= {"8uc1": ENCODINGS["mono8"], "8uc3": ENCODINGS["bgr8"], "8uc4": ENCODINGS["bgra8"]}
_ONE_CHANNEL = {"mono8": "u1", "8uc1": "u1", "mono16": "u2", "16uc1": "u2", "32sc1": "i4", "32fc1": "f4"}


def to_bgr(message: Message) -> Image:
    """The result may share the message's memory."""
    try:
        return _decompress(message) if is_compressed(message) else _unpack(message)
    except cv2.error as error:
        raise InputError(f"the image cannot be converted to BGR: {error.err}") from error


def _unpack(message: Message) -> Image:
    encoding, height, width = message.encoding.lower(), message.height, message.width
    if encoding not in ENCODINGS:
        hint = "is this a depth topic?" if is_depth(message) else f"known: {', '.join(sorted(ENCODINGS))}"
        raise InputError(f"unsupported encoding {message.encoding[:40]!r} ({hint})")
    channels, sample_bytes, conversion = ENCODINGS[encoding]
    planar = encoding.startswith("nv")
    if encoding in _YUV and (width % 2 or (planar and height % 2)):
        raise InputError(f"a {encoding} image cannot have the odd size {width}x{height}")
    rows = height * 3 // 2 if planar else height
    return _convert(read_pixels(message, rows, channels, f"u{sample_bytes}"), conversion)


def read_pixels(message: Message, rows: int, channels: int, sample: str) -> Image:
    """[rows, width, channels] in this machine's byte order. `sample` is a NumPy type code such as u2."""
    width, step, dtype = message.width, message.step, np.dtype(f"{'>' if message.is_bigendian else '<'}{sample}")
    check_size(message.height, width)
    if step < (row_bytes := width * channels * dtype.itemsize):
        raise InputError(f"step is {step}, but a {message.encoding} row of {width} pixels takes {row_bytes} bytes")
    if len(message.data) != rows * step:
        raise InputError(f"data has {len(message.data)} bytes, but {rows} rows with step {step} take {rows * step}")
    pixels = np.ndarray(
        (rows, width, channels), dtype, message.data, 0, (step, channels * dtype.itemsize, dtype.itemsize)
    )
    return np.ascontiguousarray(pixels, dtype.newbyteorder("="))


def to_mask(message: Message) -> Image:
    """True wherever a pixel is not 0."""
    if sample := _ONE_CHANNEL.get(message.encoding.lower()):
        return read_pixels(message, message.height, 1, sample)[..., 0] > 0
    return to_bgr(message).max(2) > 0


def _convert(pixels: Image, conversion: int | None) -> Image:
    bgr = pixels if conversion is None else cv2.cvtColor(pixels, conversion)
    return bgr if bgr.dtype == np.uint8 else cv2.convertScaleAbs(bgr, alpha=255 / 65535)


def _decompress(message: Message) -> Image:
    """A format's last word is the payload's order."""
    words = format_words(message)
    if "compresseddepth" in words or is_depth(message):
        raise InputError(f"format {message.format[:60]!r} is depth, not a picture")
    if words[0].startswith("bayer") and words[0] in ENCODINGS and not words[-1].startswith(("bgr", "rgb")):
        mosaic = decode_image(memoryview(message.data), cv2.IMREAD_GRAYSCALE | cv2.IMREAD_IGNORE_ORIENTATION)
        return _convert(mosaic, ENCODINGS[words[0]].conversion)
    # EXIF rotation is ignored, so that results stay in the pixels that CameraInfo describes.
    pixels = decode_image(memoryview(message.data), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    return _convert(pixels, cv2.COLOR_RGB2BGR if "compressed" in words and words[-1].startswith("rgb") else None)


def format_words(message: Message) -> list[str]:
    """At least one. image_transport writes formats such as `rgb8; jpeg compressed bgr8`."""
    return message.format.lower().replace(";", " ").split() or [""]


def is_compressed(message: Message) -> bool:
    return hasattr(message, "format")


def is_depth(message: Message) -> bool:
    return str(message.format if is_compressed(message) else message.encoding).lower().startswith(("16uc1", "32fc1"))


def seconds(stamp: Message) -> float:
    return float(stamp.sec + stamp.nanosec * 1e-9)
