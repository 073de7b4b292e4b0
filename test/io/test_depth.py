import struct
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from instseg_ros.core.errors import InputError
from instseg_ros.io.depth import to_depth, to_lens

METRES = np.random.default_rng(0).uniform(0.3, 9, (12, 16)).astype(np.float32)


def compressed(form, values, scale=0, offset=0):
    return SimpleNamespace(
        format=form, data=struct.pack("<iff", 0, scale, offset) + cv2.imencode(".png", values)[1].tobytes()
    )


def test_compressed_depth_in_both_units():
    millimetres = (1000 * METRES).astype(np.uint16)
    assert np.array_equal(to_depth(compressed("16UC1; compressedDepth png", millimetres)), millimetres)
    scale = 100 * 101  # image_transport's defaults: a quantisation of 100, out to 10 m
    offset = 1 - scale / 10
    inverse = (scale / METRES + offset).astype(np.uint16)
    inverse[0] = 0
    decoded = to_depth(compressed("32FC1; compressedDepth", inverse, scale, offset))
    assert not decoded[0].any()
    assert (np.abs(decoded - METRES) <= 1.01 * METRES**2 / scale)[1:].all()


def test_depth_that_cannot_be_read():
    whole = compressed("16UC1; compressedDepth png", (1000 * METRES).astype(np.uint16))
    for message, cause in (
        (SimpleNamespace(format="16UC1; compressedDepth rvl", data=whole.data), "RVL"),
        (SimpleNamespace(format=whole.format, data=whole.data[:200]), "truncated"),
        (SimpleNamespace(format=whole.format, data=b"abc"), "not an image"),
        (compressed(whole.format, np.ones((4, 4), np.uint8)), "16-bit"),
        (SimpleNamespace(encoding="bgr8"), "16UC1 or 32FC1"),
    ):
        with pytest.raises(InputError, match=cause):
            to_depth(message)


def test_big_endian_depth():
    message = SimpleNamespace(
        encoding="32FC1", height=12, width=16, step=64, is_bigendian=1, data=METRES.astype(">f4").tobytes()
    )
    assert np.array_equal(to_depth(message), METRES)


def test_rectified_images_follow_p_and_a_region_moves_the_centre():
    info = SimpleNamespace(
        width=640,
        height=480,
        k=[500, 0, 320, 0, 500, 240, 0, 0, 1],
        p=[450, 0, 310, 0, 0, 450, 230, 0, 0, 0, 1, 0],
        d=[-0.2, 0, 0, 0, 0],
        distortion_model="plumb_bob",
        roi=SimpleNamespace(x_offset=100, y_offset=40, width=200, height=100),
    )
    raw, rectified = to_lens(info, False), to_lens(info, True)
    assert (raw.width, raw.fx, raw.cx, raw.cy, raw.distortion[0]) == (200, 500, 220, 200, -0.2)
    assert (rectified.fx, rectified.cx, rectified.distortion) == (450, 210, ())
