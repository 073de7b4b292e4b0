"""SAM 2.1 with its published weights, at a small input size to be quick."""

import json

import cv2
import numpy as np
import pytest
import torch
from transformers import Sam2VideoInferenceSession

from instseg_ros import InstsegError, Tracker, TrackState
from instseg_ros.backends.tensorrt_backend import EngineBuilder, export_for_tensorrt
from instseg_ros.cli.main import main
from instseg_ros.io.sequences import read_labels, write_labels
from instseg_ros.models.loading import load_model
from instseg_ros.ops.warp import resize
from instseg_ros.pipeline.compilation import Compiler
from small_sam import sam_file, with_egg
from support import iou, run_python

TRACKED, OCCLUDED, LOST = TrackState


@pytest.fixture(scope="module")
def stage(stage):
    return with_egg(stage)


@pytest.fixture(scope="module")
def small_file(tmp_path_factory):
    return sam_file(tmp_path_factory.mktemp("sam"))


@pytest.fixture
def sam(small_file):
    return Tracker(small_file, patience=2)


def test_masks_are_those_of_transformers_own_loop_while_memory_stops_growing(street, tmp_path):
    sam = Tracker(small := load_model(sam_file(tmp_path, 256)), backend="torch", precision="fp32")
    frames = [cv2.resize(frame, (256, 256)) for frame in street[116:136]]
    seed = sam.mask_in_box(frames[0], (138, 10, 198, 230))  # the cyclist
    sam.seed(frames[0], seed)
    session = Sam2VideoInferenceSession(video_height=256, video_width=256, dtype=torch.float32)
    session.add_mask_inputs(session.obj_id_to_idx(1), 0, torch.from_numpy(seed)[None, None].float())
    session.obj_with_new_inputs = [1]
    small.model.sam.backbone_feature_sizes = [(side, side) for side in (64, 32, 16)]

    def theirs(frame):
        pixels = small.model.normalise(torch.from_numpy(frame[None, :, :, ::-1].astype(np.float32)))
        return resize(small.model.sam(session, frame=pixels[0]).pred_masks, (256, 256))[0, 0].numpy() > 0

    theirs(frames[0])
    overlaps, held = [], []
    for frame in frames[1:]:
        overlaps.append(iou(sam(frame).masks()[0], theirs(frame)))
        memory = sam._tracks._tracks[1].memory
        held.append(len(memory._features) + len(memory._pointers))
    assert np.mean(overlaps) > 0.95
    assert held[-5:] == [21] * 5


def test_objects_hide_return_and_are_lost(sam, stage):
    def states(time, wall):
        bgr, truth = stage.show(("egg", 150 + 5 * time, 240), ("suit", 480, 240), wall=wall)
        result = sam(bgr)
        for number, state in sam.states.items():
            assert state != TRACKED or iou(result.track_image() == number, truth == number) > 0.8
        return list(sam.states.values())

    sam.seed(*stage.show(("egg", 150, 240), ("suit", 480, 240)))
    assert [states(1, None), states(2, (60, 280)), states(3, None)] == [
        [TRACKED] * 2,
        [OCCLUDED, TRACKED],
        [TRACKED] * 2,
    ]
    assert [states(4, (60, 280))[0] for _ in range(3)] == [OCCLUDED] * 2 + [LOST]
    bgr = stage.show(("suit", 480, 240))[0]
    sam(cv2.resize(bgr, (1280, 960)))
    assert sam.states[2] == TRACKED
    assert sam(bgr[:, 160:]).states == [LOST, LOST]


def test_boxes_and_clicks_give_masks_or_a_cause(sam, tracker, stage):
    assert "failed" not in sam.backend_reason  # no quicker engine was passed over for being wrong
    bgr, truth = stage.show(("egg", 300, 200), ("suit", 500, 330))
    assert iou(sam.mask_in_box(bgr, (253, 138, 347, 262)), truth == 1) > 0.85
    assert iou(sam.mask_at(bgr, [(500, 300), (490, 360)]), truth == 2) > 0.85
    for clicks, cause in (
        ((), "two numbers"),
        ((1, 2, 3), "two numbers"),
        ((640, 9), "outside"),
        ((np.nan, 9), "outside"),
    ):
        with pytest.raises(InstsegError, match=cause):
            sam.mask_at(bgr, clicks)
    with pytest.raises(InstsegError, match="set seed_model to sam2"):
        tracker.mask_at(bgr, (300, 200))


def test_commands_track_with_it_and_seed_frtm_with_it(small_file, shared_tracker, stage, tmp_path):
    (frames := tmp_path / "images/walk").mkdir(parents=True)
    for time in range(4):
        bgr, truth = stage.show(("suit", 120 + 10 * time, 150))
        cv2.imwrite(str(frames / f"{time}.jpg"), bgr)
        write_labels(tmp_path / f"masks/walk/{time}.png", truth)
    seeding = ["--click", "120", "120", "110", "180", "--seed-model", str(small_file)]
    assert main(["track", str(frames), *seeding, "--output", str(tmp_path / "out")]) == 0
    assert iou(read_labels(tmp_path / "out/3.png") == 1, truth == 1) > 0.8
    options = ["--images", str(tmp_path / "images"), "--model", str(small_file), "--json", str(tmp_path / "s.json")]
    assert main(["evaluate", str(tmp_path / "masks"), *options]) == 0
    scores = json.loads((tmp_path / "s.json").read_text())
    assert scores["jf"] > 85


def test_tensorrt_builds_its_stages(tmp_path):
    pytest.importorskip("tensorrt_rtx")
    compiler = Compiler(load_model(sam_file(tmp_path, 256)))
    for build in compiler.builds(compiler.shape("fp16")).values():
        assert len(EngineBuilder().build(export_for_tensorrt(build, "fp16"))) > 1e6


def test_a_missing_extra_says_how_to_install_it():
    code = "import sys; sys.modules['transformers'] = None; from instseg_ros import Tracker; Tracker('sam2')"
    assert "pip install '.[sam]'" in run_python(code).stderr.splitlines()[-1]
