import json

import cv2
import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from instseg_ros import Segmenter
from instseg_ros.cli.main import main
from instseg_ros.core.errors import InputError
from instseg_ros.core.instances import Instances, MaskCrop
from instseg_ros.evaluation.coco_ap import evaluate_coco
from instseg_ros.evaluation.propagation import best_ious


def square_at(x, side=10):
    box = np.array([[x, 5, x + side, 5 + side]], np.float32)
    crop = MaskCrop.pack(x, 5, np.ones((side, side), bool))
    return Instances(box, np.ones(1, np.float32), np.zeros(1, np.int64), ["cup"], [crop], (40, 40))


class FindsASquare:
    class_names = ("cup",)

    def __call__(self, _):
        return square_at(5)


@pytest.fixture
def dataset(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.zeros((40, 40, 3), np.uint8))
    return {
        "images": [{"id": 0, "file_name": "C:\\old\\a.png", "height": 40, "width": 40}],
        "categories": [{"id": 0, "name": "Cup"}],
        "annotations": [
            {
                "id": 0,
                "image_id": 0,
                "category_id": 0,
                "bbox": [5, 5, 10, 10],
                "segmentation": [[5, 5, 15, 5, 15, 15, 5, 15]],
            }
        ],
    }


def score(dataset, folder):
    (folder / "set.json").write_text(json.dumps(dataset), encoding="utf-8-sig")
    return evaluate_coco(FindsASquare(), folder / "set.json", folder)


def test_a_file_as_labelling_tools_save_it_scores_in_full(dataset, tmp_path):
    scores = score(dataset, tmp_path)
    assert list(scores.pop("class_mask_ap").values()) == [100]
    assert scores == pytest.approx({"images": 1, "mask_ap": 100, "mask_ap50": 100, "box_ap": 100, "box_ap50": 100})


@pytest.mark.parametrize(
    ("part", "change", "cause"),
    [
        ("categories", {"name": "mug"}, r"none of the annotated classes \(mug\)"),
        ("images", {"file_name": "b.png"}, "'b.png' is not in"),
        ("images", {"width": 50}, "annotated as 50x40"),
        ("annotations", {"segmentation": []}, "annotation 1 .* no usable mask"),
        ("annotations", {"image_id": 7}, "not listed"),
        ("annotations", {"bbox": None}, "annotations.0.bbox"),
    ],
)
def test_faults_in_a_dataset_are_named(dataset, tmp_path, part, change, cause):
    dataset[part][0] |= change
    with pytest.raises(InputError, match=cause):
        score(dataset, tmp_path)


def test_best_iou_is_taken_for_each_object():
    truth = np.zeros((40, 40), np.uint8)
    truth[5:15, 10:20], truth[30:, 30:] = 1, 2
    assert best_ious(square_at(5), truth) == pytest.approx([1 / 3, 0])
    assert best_ious(square_at(10), (truth == 1) * np.uint8(255)) == [1]


def test_the_default_keeps_the_reference_mask_ap(starter, shared):
    data, segmenter = shared / "data/coco", Segmenter(starter, score_threshold=0)
    expected = json.loads((shared / "reference/accuracy.json").read_text())["mask_ap"]
    assert evaluate_coco(segmenter, data / "instances_val.json", data / "val")["mask_ap"] >= expected - 1


def test_evaluate_agrees_with_pycocotools_on_segments_results(shared, tmp_path):
    data = json.loads((shared / "data/coco/instances_val.json").read_text())
    data["images"] = data["images"][:12]
    data["annotations"] = [
        each for each in data["annotations"] if each["image_id"] in {i["id"] for i in data["images"]}
    ]
    annotations, folder = tmp_path / "set.json", tmp_path / "images"
    annotations.write_text(json.dumps(data))
    folder.mkdir()
    for image in data["images"]:
        (folder / image["file_name"]).symlink_to(shared / "data/coco/val" / image["file_name"])
    assert main(["segment", str(folder), "--output", str(tmp_path), "--score-threshold", "0", "--no-overlays"]) == 0
    assert main(["evaluate", str(annotations), "--images", str(folder), "--json", str(tmp_path / "ap.json")]) == 0
    truth = COCO(annotations)
    theirs = COCOeval(truth, truth.loadRes(str(tmp_path / "results.json")), "segm")
    theirs.evaluate()
    theirs.accumulate()
    theirs.summarize()
    assert theirs.stats[0] > 0.05
    assert json.loads((tmp_path / "ap.json").read_text())["mask_ap"] == pytest.approx(100 * theirs.stats[0], abs=0.01)


def test_warping_beats_reuse_on_a_fast_sequence(shared, tmp_path):
    (tmp_path / "masks").mkdir()
    (tmp_path / "masks/horsejump-high").symlink_to(shared / "data/davis/Annotations/480p/horsejump-high")
    images, report = shared / "data/davis/JPEGImages/480p", tmp_path / "report.json"
    assert (
        main(
            [
                "evaluate",
                str(tmp_path / "masks"),
                "--images",
                str(images),
                "--json",
                str(report),
                "--score-threshold",
                "0.05",
            ]
        )
        == 0
    )
    scores = json.loads(report.read_text())
    assert scores["propagated_percent"] >= 50
    assert scores["iou_propagated"] > max(scores["iou_unwarped"], scores["iou_full"] - 4)
