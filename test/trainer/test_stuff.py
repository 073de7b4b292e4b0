import json

import cv2
import numpy as np
import pytest

from instseg_ros.cli.main import main
from instseg_trainer.data.sources import open_sources
from instseg_trainer.labelling.stuff import extend
from parts import render_parts


def test_stuff_from_two_images_is_extended_to_a_third(tmp_path):
    random, images, annotations = np.random.default_rng(0), [], []
    (tmp_path / "panoptic").mkdir()
    for number, horizon in enumerate((40, 80, 60)):
        image, ids = random.integers(0, 160, (120, 160, 3), np.uint8), np.zeros((120, 160, 3), np.uint8)
        image[:horizon], ids[:horizon, :, 2], ids[horizon:, :, 2] = (250, 200, 150), 1, 2
        cv2.imwrite(str(tmp_path / f"{number}.png"), image)
        cv2.imwrite(str(tmp_path / f"panoptic/{number}.png"), ids)
        images.append({"id": number, "file_name": f"{number}.png", "height": 120, "width": 160})
        segments = [{"id": each, "category_id": each} for each in (1, 2)]
        annotations.append({"image_id": number, "file_name": f"{number}.png", "segments_info": segments})
    stuff = [{"id": 1, "name": "sky", "isthing": 0}, {"id": 2, "name": "gravel", "isthing": 0}]
    (tmp_path / "panoptic.json").write_text(
        json.dumps({"images": images, "categories": stuff, "annotations": annotations[:2]})
    )
    (tmp_path / "things.json").write_text(json.dumps({"images": images, "categories": [], "annotations": []}))
    extend(tmp_path / "panoptic.json", tmp_path / "things.json", tmp_path, tmp_path / "all.json")

    written = json.loads((tmp_path / "all.json").read_text())["annotations"]
    assert [each["model_labelled"] for each in written] == [False] * 4 + [True] * 2
    sky, gravel = list(open_sources([tmp_path / "all.json"]).read(print))[2].regions
    assert (sky.name, sky.is_stuff, gravel.name) == ("sky", True, "gravel")
    assert sky.mask.y == 0 and sky.mask.area == pytest.approx(60 * 160, rel=0.15)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--model", "upsnet"], "needs stuff"),
        (["--model", "upsnet", "--stuff", "floor"], "no region has that label"),
        (["--model", "solov2", "--stuff", "table"], "for a panoptic model"),
        (["--model", "solov2_light_r18", "--start", "backbone"], "does not fit"),
        (["--model", "crmask_r50"], "--start backbone"),
    ],
)
def test_a_run_that_cannot_work_says_why(options, cause, tmp_path, capsys):
    parts = render_parts(tmp_path / "parts", 2, on_table=True)
    assert main(["train", str(parts), "--output", str(tmp_path / "run"), *options]) == 1
    assert cause in capsys.readouterr().err
