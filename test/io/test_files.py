import struct
import zlib

import cv2
import numpy as np
import pytest
from pycocotools import mask as coco_mask

from instseg_ros.core.errors import InputError
from instseg_ros.io.coco import encode_rle
from instseg_ros.io.drawing import draw_instances
from instseg_ros.io.frames import IMAGE_SUFFIXES, decode_image, find_files
from instseg_ros.io.writing import json_list_writer
from support import random_instances


@pytest.mark.parametrize("seed", range(30))
def test_run_lengths_equal_pycocotools(seed):
    random = np.random.default_rng(seed)
    instances = random_instances(random, tuple(random.integers(1, 12, 2).tolist()), 8)
    for crop, mask in zip(instances.crops, instances.masks(), strict=True):
        expected = coco_mask.encode(np.asfortranarray(mask.view(np.uint8)))
        assert encode_rle(crop, instances.image_size)["counts"] == expected["counts"].decode()


def test_drawing_tints_masks_and_leaves_its_input():
    instances, image = random_instances(np.random.default_rng(1), (200, 300), 4), np.zeros((200, 300, 3), np.uint8)
    assert draw_instances(image, instances)[instances.masks().any(0)].any(1).mean() > 0.95
    assert not image.any()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
def test_a_truncated_image_is_refused(suffix, portrait_photo):
    content = cv2.imencode(suffix, portrait_photo)[1].tobytes()
    with pytest.raises(InputError):
        decode_image(content[: len(content) // 2])


@pytest.mark.parametrize("side", [9_000, 12_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(side):
    small = cv2.imencode(".png", np.zeros((1, 1, 3), np.uint8))[1].tobytes()
    chunk = b"IHDR" + struct.pack(">II", side, side) + small[24:29]
    with pytest.raises(InputError, match=r"limit"):
        decode_image(small[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + small[33:])


def test_folders_are_read_in_the_order_people_expect(tmp_path):
    for name in ("f10.JPG", "f2.png", "._f2.png", "notes.txt"):
        (tmp_path / name).touch()
    assert [file.name for file in find_files([tmp_path], IMAGE_SUFFIXES)] == ["f2.png", "f10.JPG"]


def test_a_failed_write_keeps_the_old_file(tmp_path):
    target = tmp_path / "results.json"
    target.write_text("old")
    with pytest.raises(TypeError), json_list_writer(target) as append:
        append(object())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_linked_folders_are_read_once(tmp_path):
    for name in ("set/.hidden", "elsewhere"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "0.png").touch()
    (tmp_path / "set/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/loop").symlink_to(tmp_path / "set")
    assert find_files([tmp_path / "set"], frozenset({".png"})) == [tmp_path / "set/linked/0.png"]
