"""Labelled data as people really save it."""

import base64
import io
import json
import tracemalloc

import cv2
import numpy as np
import PIL.Image
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from instseg_ros.cli.main import main
from instseg_ros.core.errors import InputError
from instseg_ros.io.sequences import write_labels
from instseg_trainer.data.classes import Census, read_class_list
from instseg_trainer.data.sources import open_sources
from instseg_trainer.data.store import Store
from instseg_trainer.targets import make_targets
from instseg_trainer.views import Augmentation, Views
from parts import render_parts, save_labelme, shape

PHOTO = np.random.default_rng(0).integers(0, 255, (60, 80, 3), np.uint8)
SQUARE = [[10, 10], [29, 10], [29, 29], [10, 29]]


def read(path, classes=()):
    complaints = []
    census = Census(open_sources([path]), classes, complaints.append)
    return list(census), census.class_names, complaints


def outline(labelled):
    return [(each.name, each.mask.box, each.mask.area, each.crowd) for each in labelled.regions]


def png(pixels):
    return base64.b64encode(cv2.imencode(".png", pixels)[1]).decode()


def test_every_area_shape_and_groups(tmp_path):
    shapes = [
        shape("a", SQUARE, None),
        shape("b", [[49, 29], [30, 10]], "rectangle"),
        shape("c", [[60, 40], [60, 50]], "circle"),
        shape("d", [[5, 40], [14, 49]], "mask", mask=png(np.tril(np.ones((10, 10), np.uint8)))),
        shape("e", SQUARE, "oriented_rectangle"),
        shape(" 螺母 ", [[-9, -9], [4, 4]], "rectangle", group_id=0),
        shape("螺母", [[75, 55], [99, 99]], "rectangle", group_id=0),
        shape("__ignore__", SQUARE),
        shape("_background_", SQUARE),
    ]
    save_labelme(tmp_path / "deep/er/one.JSON", PHOTO, shapes)
    (labelled,), names, complaints = read(tmp_path)
    assert outline(labelled) == [
        ("a", (10, 10, 30, 30), 400, False),
        ("b", (30, 10, 50, 30), 400, False),
        ("c", (50, 30, 71, 51), pytest.approx(np.pi * 10.5**2, rel=0.03), False),
        ("d", (5, 40, 15, 50), 55, False),
        ("e", (10, 10, 30, 30), 400, False),
        ("螺母", (0, 0, 80, 60), 50, False),
        ("__ignore__", (10, 10, 30, 30), 400, True),
    ]
    assert (labelled.name, names, complaints) == ("deep/er/one", [*"abcde", "螺母"], [])


def test_unusable_shapes_and_files_are_each_reported(tmp_path):
    faults = [
        shape("collinear", [[1, 1], [20, 20], [40, 40]]),
        shape("pixel", [[5, 5], [5.4, 5], [5, 5.4]]),
        shape("line", [[1, 1], [30, 9]], "line"),
        shape("outside", [[200, 200], [300, 300]], "rectangle"),
        shape("", SQUARE),
        {"label": "no points"},
    ]
    save_labelme(tmp_path / "faults.json", PHOTO, [shape("nut", SQUARE), *faults])
    save_labelme(tmp_path / "negative.json", PHOTO, [])
    save_labelme(tmp_path / "orphan.json", None, [shape("nut", SQUARE)], imagePath="gone.jpg")
    save_labelme(tmp_path / "resized.json", PHOTO, [shape("nut", SQUARE)], imageWidth=160)
    save_labelme(tmp_path / "corrupt.json", PHOTO, [shape("nut", SQUARE)])
    (tmp_path / "corrupt.png").write_bytes(b"\x89PNG")
    (tmp_path / "cut.json").write_text('{"shapes": [')
    images, names, complaints = read(tmp_path)
    assert ([(each.name, len(each.regions)) for each in images], names) == ([("faults", 1), ("negative", 0)], ["nut"])
    assert [sum(f"faults.json: shape {n} " in each for each in complaints) for n in range(1, 8)] == [0] + [1] * 6
    for name in ("orphan", "resized", "corrupt", "cut"):
        assert sum(f"{name}.json: left out" in each for each in complaints) == 1


@pytest.mark.parametrize("way", ["embedded", "windows", "renamed", "case", "bom", "utf-16"])
def test_images_are_found_however_the_file_was_saved(way, tmp_path):
    stored = {"windows": "..\\C: old\\one.png", "renamed": "IMG_4.jpg", "case": "ONE.PNG"}.get(way, "one.png")
    path = tmp_path / "one.json"
    save_labelme(
        path, PHOTO, [shape("nut", SQUARE)], imagePath=stored, imageData=png(PHOTO) if way == "embedded" else ""
    )
    if way == "embedded":
        (tmp_path / "one.png").unlink()
    path.write_bytes(f"{path.read_text()}\r\n".encode({"bom": "utf-8-sig", "utf-16": "utf-16"}.get(way, "utf-8")))
    (labelled,), _, complaints = read(tmp_path)
    assert np.array_equal(labelled.image, PHOTO)
    assert not complaints


@pytest.mark.parametrize(
    ("stated", "shape_read"), [((80, 60), (80, 60)), ((60, 80), (60, 80)), ((None, None), (80, 60))]
)
def test_exif_rotation_follows_what_was_labelled(stated, shape_read, tmp_path):
    exif, content = PIL.Image.Exif(), io.BytesIO()
    exif[0x112] = 6
    PIL.Image.fromarray(PHOTO).save(content, "JPEG", exif=exif)
    (tmp_path / "one.jpg").write_bytes(content.getvalue())
    save_labelme(tmp_path / "one.json", None, [shape("nut", SQUARE)], imageHeight=stated[0], imageWidth=stated[1])
    assert read(tmp_path)[0][0].image.shape[:2] == shape_read


def test_labels_that_differ_in_case_stop_the_work(tmp_path, capsys):
    save_labelme(tmp_path / "first.json", PHOTO, [shape("Cup", SQUARE)])
    assert main(["convert", str(tmp_path), "--output", str(tmp_path / "coco.out"), "--classes", "cup"]) == 1
    assert "first has the label 'Cup', but the class list says 'cup'" in capsys.readouterr().err
    assert not (tmp_path / "coco.out").exists()
    with pytest.raises(InputError, match="no usable objects: its labels are Cup"):
        read(tmp_path, ["mug"])
    save_labelme(tmp_path / "second.json", PHOTO, [shape("cup", SQUARE)])
    with pytest.raises(InputError, match="second has the label 'cup', and first has 'Cup'"):
        read(tmp_path)
    assert read(tmp_path, ["cup", "Cup"])[1] == ["cup", "Cup"]


def test_class_lists(tmp_path):
    (tmp_path / "labels.TXT").write_bytes(
        "__ignore__\r\n_background_\r\nnut\r\n\r\ncafe\u0301 \r\n".encode("utf-8-sig")
    )
    assert read_class_list(str(tmp_path / "labels.TXT")) == read_class_list("nut,, café") == ["nut", "café"]
    assert read_class_list("person") == ["person"]
    assert read_class_list("hex\xa0nut") == ["hex nut"]


def test_convert_writes_what_pycocotools_and_we_read_back(tmp_path):
    folder = render_parts(tmp_path / "parts", 3)
    save_labelme(folder / "embedded.json", None, [shape("washer", SQUARE)], imageData=png(PHOTO), imagePath="x.jpg")
    output = tmp_path / "out/coco.json"
    assert main(["convert", str(folder), "--output", str(output)]) == 0
    coco, (original, names, _), (again, names_again, complaints) = COCO(output), read(folder), read(output)
    assert [coco.annToMask(each).sum() for each in coco.anns.values()] == [
        r.mask.area for i in original for r in i.regions
    ]
    assert (list(map(outline, again)), names_again, complaints) == (list(map(outline, original)), names, [])
    assert all(np.array_equal(a.image, b.image) for a, b in zip(original, again, strict=True))


def test_coco_polygons_run_lengths_crowds_and_faults(tmp_path):
    (tmp_path / "train").mkdir()
    cv2.imwrite(str(tmp_path / "train/a.png"), PHOTO)
    mask = np.zeros((60, 80), np.uint8, order="F")
    mask[10:30, 10:30] = 1
    packed = {"size": [60, 80], "counts": coco_mask.encode(mask)["counts"].decode()}
    annotations = [
        {"segmentation": [[10, 10, 30, 10, 30, 30, 10, 30], [1, 1]]},
        {"segmentation": packed, "category_id": 0},
        {"segmentation": {"size": [60, 80], "counts": [0, 60, 4740]}, "iscrowd": 1},
        {"segmentation": [], "bbox": [10, 10, 20, 20], "iscrowd": 1},
        {"segmentation": []},
        {"segmentation": packed | {"size": [6, 8]}},
        {"segmentation": packed, "category_id": 5},
        {"segmentation": packed, "image_id": "gone"},
    ]
    dataset = {
        "annotations": [{"id": n, "image_id": "7", "category_id": 900} | each for n, each in enumerate(annotations)],
        "images": [{"id": 7, "file_name": "D:\\set\\A.png", "height": 60, "width": 80}],
        "categories": [{"id": 900, "name": "nut"}, {"id": 0, "name": "bolt"}, {"id": 3, "name": "unused"}],
    }
    (tmp_path / "instances_train.json").write_text(json.dumps(dataset), encoding="utf-8-sig")
    (labelled,), names, complaints = read(tmp_path / "instances_train.json")
    square = (10, 10, 30, 30), 400
    assert outline(labelled) == [
        ("nut", *square, False),
        ("bolt", *square, False),
        ("nut", (0, 0, 1, 60), 60, True),
        ("nut", *square, True),
    ]
    assert (names, len(complaints)) == (["nut", "bolt"], 4)


def test_cityscapes_panoptic_gives_its_things(tmp_path):
    for folder in ("val/ulm", "cityscapes_panoptic_val"):
        (tmp_path / folder).mkdir(parents=True)
    cv2.imwrite(str(tmp_path / "val/ulm/ulm_0_1_leftImg8bit.png"), PHOTO)
    colours = np.full((60, 80, 3), (0, 0, 7), np.uint8)
    colours[10:30, 10:30] = 0, *divmod(26001, 256)
    cv2.imwrite(str(tmp_path / "cityscapes_panoptic_val/ulm_0_1_gtFine_panoptic.png"), colours)
    segments = [{"id": 7, "category_id": 7}, {"id": 26001, "category_id": 26, "iscrowd": 0}]
    dataset = {
        "images": [{"id": "ulm_0_1", "file_name": "ulm_0_1_gtFine_leftImg8bit.png", "height": 60, "width": 80}],
        "annotations": [{"image_id": "ulm_0_1", "file_name": "ulm_0_1_gtFine_panoptic.png", "segments_info": segments}],
        "categories": [{"id": 7, "name": "road", "isthing": 0}, {"id": 26, "name": "car", "isthing": 1}],
    }
    (tmp_path / "cityscapes_panoptic_val.json").write_text(json.dumps(dataset))
    (labelled,), _, complaints = read(tmp_path / "cityscapes_panoptic_val.json")
    assert (outline(labelled), complaints) == ([("car", (10, 10, 30, 30), 400, False)], [])


def test_youtube_vos_and_vis_agree(tmp_path):
    (tmp_path / "JPEGImages/v1").mkdir(parents=True)
    labels = np.zeros((60, 80), np.uint8)
    labels[10:30, 10:30] = 1
    for name, mask in (("00000", labels), ("00005", labels * 0)):
        cv2.imwrite(str(tmp_path / f"JPEGImages/v1/{name}.jpg"), PHOTO)
        write_labels(tmp_path / f"Annotations/v1/{name}.png", mask)
    (tmp_path / "meta.json").write_text(json.dumps({"videos": {"v1": {"objects": {"1": {"category": "ape"}}}}}))
    vis = {
        "videos": [{"id": 1, "height": 60, "width": 80, "file_names": ["v1/00000.jpg", "v1/00005.jpg"]}],
        "annotations": [{"video_id": 1, "category_id": 1, "segmentations": [[[10, 10, 30, 10, 30, 30, 10, 30]], None]}],
        "categories": [{"id": 1, "name": "ape"}],
    }
    (tmp_path / "instances.json").write_text(json.dumps(vis))
    for images, _, complaints in map(read, (tmp_path, tmp_path / "instances.json")):
        assert (list(map(outline, images)), complaints) == ([[("ape", (10, 10, 30, 30), 400, False)], []], [])
        assert images[0].group == images[1].group != ""
        assert images[0].regions[0].track == 1


@pytest.mark.parametrize(
    ("name", "images", "objects"),
    [
        ("labelme/fruits_nuts", 18, 165),
        ("labelme/chinese_labels", 3, 6),
        ("labelme/windows_paths", 5, 190),
        ("coco/panoptic_val.json", 109, 0),
    ],
)
def test_real_sets(name, images, objects, shared):
    found, _, complaints = read(shared / "data" / name)
    if not objects:
        dataset = json.loads((shared / "data" / name).read_text())
        things = {each["id"] for each in dataset["categories"] if each["isthing"]}
        objects = sum(s["category_id"] in things for each in dataset["annotations"] for s in each["segments_info"])
    assert (len(found), sum(len(each.regions) for each in found), complaints) == (images, objects, [])


def stored(folder, count):
    store = Store(folder / "store", 100)
    return store, store.add(Census(open_sources([render_parts(folder, count)]), (), print))


def test_more_images_move_none_across_the_split(tmp_path):
    few, many = (store.split(rows, 0.3, 1) for store, rows in (stored(tmp_path / str(n), n) for n in (20, 40)))
    assert 2 < len(few[1]) < 10
    assert few == tuple([row for row in side if row < 20] for side in many)


def test_stored_images_are_not_kept_in_memory(tmp_path):
    def held(count):
        tracemalloc.start()
        kept = stored(tmp_path / str(count), count)
        size = (
            tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(False, "*/pathlib*")]).statistics("filename")
        )
        tracemalloc.stop()
        return sum(each.size for each in size) if kept else 0

    held(2)
    assert held(200) - held(20) < 180 * 500  # an image is 22,500 bytes


def test_augmented_masks_stay_on_their_objects(tmp_path):
    store, rows = stored(tmp_path, 6)
    views, checked = Views(store, rows, ["plate", "washer"], (96, 128)), 0
    for seed in range(40):
        view = views.draw(np.random.default_rng(seed), Augmentation((0.6, 1.7), 0.6, 3, True))
        redness = view.bgr[..., 2].astype(int) - view.bgr[..., 0]
        targets = make_targets(view)
        for box, label, mask in zip(targets.boxes.tolist(), targets.labels, targets.masks.numpy(), strict=True):
            if (inside := cv2.resize(mask, (128, 96)) > 200).sum() > 20:
                assert ((redness[inside] > 50) if label else (redness[inside] < -50)).mean() > 0.95
                rows, columns = np.nonzero(inside)
                assert (
                    min(columns.min() - box[0], rows.min() - box[1], box[2] - columns.max(), box[3] - rows.max()) >= -1
                )
                checked += 1
    assert checked > 80
