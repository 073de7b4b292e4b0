import json

import cv2
import pytest

from instseg_ros.core.errors import InputError
from instseg_trainer.data.sources import open_sources
from instseg_trainer.labelling.instances import label
from support import iou


def test_an_unlabelled_photo_becomes_training_data(street, reference, tmp_path):
    (tmp_path / "photos").mkdir()
    cv2.imwrite(str(tmp_path / "photos/street.png"), street[124])
    label(tmp_path / "photos", tmp_path / "photos.json")

    written = json.loads((tmp_path / "photos.json").read_text())["annotations"]
    assert all(each["model_labelled"] and each["iscrowd"] == (each["score"] < 0.8) for each in written)
    (photo,) = open_sources([tmp_path / "photos.json"], tmp_path / "photos").read(print)
    person = max((each.mask for each in photo.regions if each.name == "person"), key=lambda mask: mask.area)
    found = reference(street[124])
    mask = found.masks()[found.names.index("person")]
    x1, y1, x2, y2 = person.box
    assert iou(mask[y1:y2, x1:x2], person.pixels()) > 0.5


def test_true_boxes_are_kept(street, tmp_path):
    cv2.imwrite(str(tmp_path / "street.png"), street[124])
    boxes = {
        "images": [{"id": 7, "file_name": "street.png", "height": 272, "width": 640}],
        "categories": [{"id": 1, "name": "kite"}],
        "annotations": [{"id": 1, "image_id": 7, "category_id": 1, "bbox": [200, 100, 100, 80]}],
    }
    (tmp_path / "boxes.json").write_text(json.dumps(boxes))
    label(tmp_path, tmp_path / "masks.json", tmp_path / "boxes.json")
    ((kite,),) = (each.regions for each in open_sources([tmp_path / "masks.json"], tmp_path).read(print))
    x1, y1, x2, y2 = kite.mask.box
    assert (kite.name, kite.crowd) == ("kite", False)
    assert 194 <= x1 < x2 <= 306 and 95 <= y1 < y2 <= 185

    (tmp_path / "boxes.json").write_text(json.dumps(boxes | {"images": boxes["images"] * 2}))
    with pytest.raises(InputError, match="two images the same id"):
        label(tmp_path, tmp_path / "masks.json", tmp_path / "boxes.json")
