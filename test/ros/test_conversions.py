import pickle
import subprocess

import cv2
import numpy as np
import pytest

pytest.importorskip("rclpy")

from rclpy.serialization import deserialize_message, serialize_message
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Header

from instseg_ros.core.errors import InputError
from instseg_ros.io.sensors import ENCODINGS, to_bgr
from instseg_ros.msg import InstanceArray
from instseg_ros.ros.images import byte_field
from instseg_ros.ros.messages import decode_instances, encode_instances
from support import random_instances, run_python

CV_BRIDGE = """
import pickle, sys, types
from cv_bridge import CvBridge
cases = pickle.load(sys.stdin.buffer)
images = [CvBridge().imgmsg_to_cv2(types.SimpleNamespace(**case), "bgr8").tolist() for case in cases]
pickle.dump(images, sys.stdout.buffer)
"""


def fields(encoding, big_endian=0, padding=0):
    channels, size, _ = ENCODINGS[encoding]
    rows = np.random.default_rng(0).integers(0, 256, (8, 10 * channels * size), np.uint8)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=99)
    return {
        "encoding": encoding,
        "height": 8,
        "width": 10,
        "step": rows.shape[1],
        "is_bigendian": big_endian,
        "data": rows.tobytes(),
    }


def test_encodings_match_the_real_cv_bridge():
    system_python = "/usr/bin/python3"
    if subprocess.run(
        f"{system_python} -c 'import cv_bridge'", shell=True, capture_output=True, check=False
    ).returncode:
        pytest.skip("needs Debian's python3-cv-bridge, python3-opencv and python3-sensor-msgs")
    names = [name for name in ENCODINGS if name.endswith(("8", "16")) or name == "yuv422"]
    cases = [fields(name, big_endian) for name in names for big_endian in (0, 1)]
    done = subprocess.run([system_python, "-c", CV_BRIDGE], input=pickle.dumps(cases), capture_output=True, check=True)
    assert len(cases) == 38
    for case, expected in zip(cases, pickle.loads(done.stdout), strict=True):
        assert np.abs(to_bgr(Image(**case)) - np.array(expected)).max() <= 1, case["encoding"]


@pytest.mark.parametrize("encoding", [name for name in ENCODINGS if not name.startswith("nv")])
def test_row_padding_changes_nothing(encoding):
    assert np.array_equal(to_bgr(Image(**fields(encoding, padding=3))), to_bgr(Image(**fields(encoding))))


@pytest.mark.parametrize(
    ("encoding", "data", "step"),
    [
        ("yuv422_yuy2", [81, 90, 81, 240] * 2, 4),
        ("yuyv", [81, 90, 81, 240] * 2, 4),
        ("uyvy", [90, 81, 240, 81] * 2, 4),
        ("nv12", [81] * 4 + [90, 240], 2),
        ("nv21", [81] * 4 + [240, 90], 2),
        ("8UC3", [0, 0, 255] * 4, 6),
    ],
)
def test_encodings_that_the_oracle_lacks_give_red(encoding, data, step):
    bgr = to_bgr(Image(encoding=encoding, height=2, width=2, step=step, data=data))
    assert np.abs(bgr - np.array([0, 0, 255])).max() <= 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"encoding": "jpeg"}, "unsupported encoding 'jpeg'"),
        ({"encoding": "16UC1"}, "depth topic"),
        ({"step": 29}, "step is 29"),
        ({"data": bytes(239)}, "data has 239 bytes"),
        ({"height": 0}, "empty"),
        ({"height": 2**31, "width": 2**31}, "limits"),
        ({"encoding": "yuv422", "width": 9}, "odd size"),
    ],
)
def test_malformed_images_name_their_fault(change, cause):
    with pytest.raises(InputError, match=cause):
        to_bgr(Image(**fields("bgr8") | change))


def test_compressed_formats(portrait_photo):
    def decode(text, pixels):
        return to_bgr(CompressedImage(format=text, data=byte_field(cv2.imencode(".png", pixels)[1])))

    for text in ("", "png", "rgb8; png compressed bgr8", "rgb8; png compressed "):
        assert np.array_equal(decode(text, portrait_photo), portrait_photo)
    assert np.array_equal(decode("rgb8; png compressed rgb8", portrait_photo[..., ::-1]), portrait_photo)
    red_mosaic = np.tile(np.array([[255, 0], [0, 0]], np.uint8), (4, 4))
    assert decode("bayer_rggb8; png compressed ", red_mosaic)[3, 3].tolist() == [0, 0, 255]
    with pytest.raises(InputError, match="depth"):
        decode("16UC1; compressedDepth png", red_mosaic)
    with pytest.raises(InputError, match="not an image"):
        to_bgr(CompressedImage(format="jpeg"))


@pytest.mark.parametrize("seed", range(10))
def test_instances_survive_the_wire(seed):
    sent = random_instances(np.random.default_rng(seed), (37, 53), seed)
    message = deserialize_message(serialize_message(encode_instances(sent, Header())), InstanceArray)
    received = decode_instances(message)
    assert (received.names, received.keyframe) == (sent.names, sent.keyframe)
    for field in ("boxes", "scores", "labels"):
        assert np.array_equal(getattr(received, field), getattr(sent, field))
    assert np.array_equal(received.masks(), sent.masks())
    for instance, mask in zip(message.instances, sent.masks(), strict=True):  # as docs/ros.md tells C++ users
        for bit in range(0, instance.mask_width * instance.mask_height, 7):
            row, column = divmod(bit, instance.mask_width)
            assert instance.mask[bit // 8] >> (7 - bit % 8) & 1 == mask[instance.mask_y + row, instance.mask_x + column]


def test_subscribers_import_no_network_code():
    done = run_python("import sys, instseg_ros.ros.messages; print({'torch', 'openvino'} & set(sys.modules))")
    assert done.stdout == "set()\n", done.stderr
