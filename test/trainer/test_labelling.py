"""`instseg label`, with the published DETR and SAM 2.1. SAM runs at a small input size to be quick."""

import base64
import json

import cv2
import numpy as np
import pytest
from rosbags.rosbag2 import Writer

from instseg_ros.cli.main import main
from instseg_ros.core.instances import MaskCrop
from instseg_ros.io.bags import typestore
from instseg_ros.io.writing import video_writer
from instseg_trainer.data.labelme import to_regions
from instseg_trainer.data.sources import open_sources
from instseg_trainer.labelling.shapes import new_shape, polygon_shapes
from small_sam import pixels, sam_file, with_egg
from support import iou


@pytest.fixture(scope="module")
def stage(stage):
    return with_egg(stage)


@pytest.fixture(scope="module")
def label(tmp_path_factory):
    small = sam_file(tmp_path_factory.mktemp("sam"))

    def run(source, output, *options):
        words = source, "--output", output, "--model", small, *options
        return main(["label", *map(str, words)])

    return run


def as_trained_on(folder, complain=lambda _: None):
    """By picture, each object's class and mask."""
    return {
        each.name: [(region.name, pixels(region.mask, each.image.shape[:2])) for region in each.regions]
        for each in open_sources([folder]).read(complain)
    }


def rectangle(name, x, y):
    """Around one of the stage's objects, dragged from the bottom right."""
    return {"label": name, "shape_type": "rectangle", "points": [[x + 47, y + 62], [x - 47, y - 62]]}


def save_as_on_windows(path, shapes, **fields):
    path.write_text(json.dumps({"shapes": shapes} | fields, indent=2), encoding="utf-8-sig", newline="\r\n")


def test_polygons_keep_holes_and_pieces_but_not_specks():
    mask = np.zeros((200, 300), np.uint8)
    cv2.circle(mask, (80, 100), 50, 1, 30)
    mask[40:160, 200:260], mask[60:90, 215:245], mask[110:140, 215:245], mask[5:8, 5:8] = 1, 0, 0, 1
    shapes = polygon_shapes(MaskCrop.around(mask), new_shape("washer", group_id=1))
    (region,) = to_regions(None, shapes, mask.shape, pytest.fail)
    assert (len(shapes), sum(len(each["points"]) for each in shapes) < 100) == (2, True)
    assert iou(pixels(region.mask, mask.shape), mask > 0) > 0.97


def test_detected_objects_are_drafted_and_a_persons_work_is_kept(label, portrait_photo, tmp_path, capsys):
    (photos := tmp_path / "photos").mkdir()
    for name in ("edited.JPG", "mine.v2.png", "new.jpg"):
        cv2.imwrite(str(photos / name), portrait_photo)
    (photos / "broken.jpg").write_bytes(b"")
    (photos / "mine.v2.json").write_text("{ half saved")
    assert label(photos, photos, "--classes", "Person") == 1
    assert "1 of the inputs could not be read" in capsys.readouterr().err
    (photos / "broken.jpg").unlink()
    complaints = []
    ((name, mask),) = as_trained_on(photos, complaints.append)["new"]
    assert (name, 0.3 < mask.mean() < 0.6) == ("person", True)
    assert "2 files are model-labelled" in complaints[-1]

    draft = json.loads((photos / "edited.json").read_text())
    assert (draft["flags"], draft["shapes"][0]["description"][:14]) == ({"model-labelled": True}, "model-labelled")
    draft["shapes"][0]["points"][0][0] += 1
    (photos / "edited.json").write_text(json.dumps(draft))
    save_as_on_windows(photos / "new.json", **json.loads((photos / "new.json").read_text()))  # which changes nothing
    before = {path: path.read_bytes() for path in photos.iterdir()}
    assert label(photos, photos, "--classes", "person") == 0
    assert "1 earlier drafts were up to date\nkept 2 files" in capsys.readouterr().out
    assert label(photos, photos, "--classes", "giraffe") == 0
    assert [path.name for path in photos.iterdir() if path.read_bytes() != before[path]] == ["new.json"]
    assert as_trained_on(photos)["new"] == []


def test_rectangles_become_masks_and_other_shapes_stay(label, stage, tmp_path, capsys):
    bgr, truth = stage.show(("egg", 150, 200), ("suit", 500, 330))
    (drawn := tmp_path / "drawn/day 1").mkdir(parents=True)
    cv2.imwrite(str(drawn / "A.PNG"), bgr)
    others = [rectangle("__ignore__", 320, 70), {"label": "nut", "points": [[5, 5], [60, 5], [5, 60]]}]
    save_as_on_windows(drawn / "a.json", [rectangle("蛋", 150, 200), *others], imagePath="C:\\photos\\a.png")
    embedded = base64.b64encode(cv2.imencode(".jpg", bgr)[1]).decode()
    save_as_on_windows(drawn / "b.json", [rectangle("suit", 500, 330), rectangle("off", 900, 900)], imageData=embedded)
    assert label(drawn.parent, drawn.parent) == 1
    assert "would overwrite the rectangles" in capsys.readouterr().err
    drafts = drawn.parent / "drafts"
    for _ in range(2):  # the drafts lie inside the input, and are not read as input
        assert label(drawn.parent, drafts) == 0
    found = as_trained_on(drafts)
    assert list(found) == ["day 1/a", "day 1/b"]
    for (name, mask), wanted, number in ((found["day 1/a"][0], "蛋", 1), (found["day 1/b"][0], "suit", 2)):
        assert (name, iou(mask, truth == number) > 0.88) == (wanted, True)  # the rectangle itself scores 0.73
    assert json.loads((drafts / "day 1/a.json").read_text())["shapes"][1:] == others


def record(path, frames):
    store = typestore()
    kind, header = store.types["sensor_msgs/msg/CompressedImage"], store.types["std_msgs/msg/Header"]
    with Writer(path, version=8) as writer:
        cameras = [writer.add_connection(topic, kind.__msgtype__, typestore=store) for topic in ("/left", "/right")]
        for index, frame in enumerate(frames):
            for camera, view in zip(cameras, (frame[::-1], frame), strict=True):
                stamp = store.types["builtin_interfaces/msg/Time"](index, 0)
                message = kind(header(stamp, "optical"), "jpeg", cv2.imencode(".jpg", view)[1].ravel())
                writer.write(camera, index, store.serialize_cdr(message, kind.__msgtype__))


@pytest.mark.parametrize(("source", "stem"), [("walk.mp4", "walk"), ("bag", "bag_right")])
def test_one_frame_is_carried_both_ways(source, stem, label, stage, tmp_path):
    scenes = [stage.show(("egg", 120 + 15 * time, 150), ("suit", 500 - 15 * time, 330)) for time in range(5)]
    record(tmp_path / "bag", [bgr for bgr, _ in scenes])
    with video_writer(tmp_path / "walk.mp4", 10, (480, 640)) as write:
        for bgr, _ in scenes:
            write(bgr)
    drafts = tmp_path / "drafts"
    assert label(tmp_path / source, drafts, "--boxes", "none", "--every", 2) == 0
    save_as_on_windows(
        seed := drafts / f"{stem}_000002.json", [rectangle("egg", 150, 150), rectangle("suit", 470, 330)]
    )
    before = seed.read_bytes()
    assert label(tmp_path / source, drafts, "--seed", seed, "--every", 2) == 0
    found = as_trained_on(drafts)
    assert (list(found), seed.read_bytes()) == ([f"{stem}_00000{time}" for time in (0, 2, 4)], before)
    for time in (0, 4):
        masks, truth = dict(found[f"{stem}_00000{time}"]), scenes[time][1]
        assert min(iou(masks["egg"], truth == 1), iou(masks["suit"], truth == 2)) > 0.85


def test_a_damaged_file_of_rectangles_is_named(label, portrait_photo, tmp_path, caplog):
    cv2.imwrite(str(tmp_path / "a.jpg"), portrait_photo)
    (tmp_path / "a.json").write_text('{"shapes": [],}')
    assert label(tmp_path, tmp_path / "out", "--boxes", "rectangles") == 1
    assert "a.json was not searched for rectangles: it is not valid JSON" in caplog.text


def test_refusals_name_their_cause(label, stage, tmp_path, capsys):
    for name, x in (("one/a.jpg", 100), ("two/a.jpg", 200), ("twins/a.jpg", 100), ("twins/a.png", 100)):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        cv2.imwrite(str(tmp_path / name), stage.show(("egg", x, 200))[0][:: 1 if x == 100 else -1])
    save_as_on_windows(seed := tmp_path / "two/a.json", [])
    assert label(tmp_path / "one", tmp_path / "out", "--boxes", "none") == 0
    for source, options, cause in (
        ("two", [], "another picture of the same name"),
        ("twins", [], "would share one labelme file"),
        ("nowhere", [], "does not exist"),
        ("one", ["--boxes", "rectangles"], "no labelme file with a rectangle"),
        ("one", ["--classes", "bolt"], "no class 'bolt'"),
        ("one", ["--topic", "/left"], "is for bags"),
        ("one", ["--seed", seed], "not among the input's frames"),
        ("two", ["--seed", seed], "has 0 objects"),
    ):
        assert label(tmp_path / source, tmp_path / "out", *options) == 1
        assert cause in capsys.readouterr().err
