"""The starter tracker, through the Python API and the command line."""

import json

import cv2
import numpy as np
import pytest

from instseg_ros import InstsegError, Segmenter, Tracker, TrackState
from instseg_ros.cli.main import main
from instseg_ros.io.frames import Video
from instseg_ros.io.sequences import read_labels, write_labels
from support import iou

TRACKED, OCCLUDED, LOST = TrackState


def test_objects_are_added_and_removed_while_others_are_tracked(tracker, stage):
    def scene(time):
        return stage.show(("face", 120 + 10 * time, 150), ("suit", 500 - 8 * time, 330))

    assert len(tracker(scene(0)[0])) == 0
    assert tracker.seed(scene(0)[0], (scene(0)[1] == 1) * 7) == [7]
    for time in range(1, 9):
        tracker(scene(time)[0])
    tracker.seed(scene(2)[0], (scene(2)[1] == 2) * 300, [scene(time)[0] for time in (5, 8)], name="suit")
    bgr, truth = scene(9)
    result = tracker(bgr)
    assert dict(zip(result.track_ids, result.names, strict=True)) == {7: "object", 300: "suit"}
    assert min(iou(result.track_image() == ours, truth == true) for ours, true in ((7, 1), (300, 2))) > 0.85
    tracker.remove(7)
    assert tracker(scene(10)[0]).track_ids.tolist() == [300]


def test_an_object_is_found_again_after_an_occlusion_and_nothing_is_learnt_meanwhile(tracker, stage):
    tracker.seed(*stage.show(("face", 130, 240), wall=(220, 420)))
    track, states = tracker._tracks._tracks[1], []
    for x in range(140, 540, 10):
        bgr, truth = stage.show(("face", x, 240), wall=(220, 420))
        learnt, result = track.samples, tracker(bgr)
        states += result.states
        if not truth.any():
            assert (result.states, result.masks().sum(), track.samples) == ([OCCLUDED], 0, learnt)
    assert (states[0], states[-1]) == (TRACKED, TRACKED)
    assert iou(result.masks()[0], truth == 1) > 0.85


@pytest.mark.parametrize("twin", ["waits", "arrives", "takes its place"])
def test_a_hidden_object_is_not_replaced_by_its_twin(twin, tracker, stage):
    def scene(time):
        x = max(500 - 8 * time, 200) if twin == "takes its place" else 380
        objects = [("face", x, 260)] * (twin != "arrives" or time > 2)
        return stage.show(*objects, *[("face", 200, 240)] * (time < 8))

    bgr, labels = scene(0)
    tracker.seed(bgr, labels == labels.max())
    states = [tracker(scene(time)[0]).states[0] for time in range(1, 52)]
    assert states[:7] == [TRACKED] * 7
    assert set(states[7:]) == {OCCLUDED, LOST}
    assert states[-1] == LOST


@pytest.mark.parametrize("other", ["face", "suit"])
@pytest.mark.parametrize("seeded", [1, 2], ids=["behind", "in front"])
def test_crossing_objects_are_never_swapped(other, seeded, tracker, stage):
    def scene(time):
        objects = [("face", 140 + 12 * time, 240), (other, 500 - 12 * time, 250)]
        return stage.show(*objects[:: 1 if seeded == 1 else -1])

    bgr, labels = scene(0)
    tracker.seed(bgr, labels == seeded)
    for time in range(1, 30):
        bgr, truth = scene(time)
        result = tracker(bgr)
        if time > 22 and result.states == [TRACKED]:
            assert iou(result.masks()[0], truth == seeded) > 0.7
    assert result.states[0] in ([TRACKED] if other == "suit" else [TRACKED, LOST])


def test_a_stranger_in_a_later_scene_is_not_taken_for_the_object(tracker, street):
    tracker.seed(street[32], tracker.mask_in_box(street[32], (192, 0, 412, 272)))
    assert tracker(street[33]).states == [TRACKED]
    assert TRACKED not in [tracker(frame).states[0] for frame in street[140:240:2]]


def test_a_box_gives_a_mask(tracker, stage):
    bgr, truth = stage.show(("face", 300, 200))
    assert iou(tracker.mask_in_box(bgr, (253, 138, 347, 262)), truth == 1) > 0.85


def test_tracks_survive_a_change_of_scale_but_not_of_shape(stage):
    tracker, (bgr, truth) = Tracker(backend="torch"), stage.show(("face", 300, 200))
    tracker.seed(bgr, truth)
    large = tracker(cv2.resize(bgr, (1920, 1440)))
    assert iou(large.masks()[0][1::3, 1::3], truth == 1) > 0.85
    assert tracker(bgr[:, :480]).states == [LOST]


def test_refusals_name_their_cause_and_change_nothing(tracker, stage):
    bgr, truth = stage.show(("face", 300, 200))
    tracker.seed(bgr, truth)
    speck = np.zeros_like(truth)
    speck[0, :3] = 2
    many = np.arange(640)[None].repeat(480, 0) // 160 + 2
    for labels, cause in (
        (truth * 0, "empty"),
        (speck, "nearly empty"),
        (truth[1:], "wrong size"),
        (truth / 2, "whole numbers"),
        (many, "too many objects"),
    ):
        with pytest.raises(InstsegError, match=cause):
            tracker.seed(bgr, labels)
    for box in ((9, 9, 3, 3), (700, 0, 800, 90), (0, 0, np.nan, 9), (1, 2)):
        with pytest.raises(InstsegError, match="box"):
            tracker.mask_in_box(bgr, box)
    with pytest.raises(InstsegError, match="no track 2"):
        tracker.remove(2)
    assert tracker(bgr).states == [TRACKED]


def test_each_class_refuses_the_other_kind_of_model(starter):
    with pytest.raises(InstsegError, match="cannot track"):
        Tracker(starter)
    with pytest.raises(InstsegError, match="instseg track"):
        Segmenter("frtm")


def test_track_and_evaluate_commands(shared_tracker, stage, tmp_path):
    (frames := tmp_path / "images/walk").mkdir(parents=True)
    for time in range(6):
        bgr, truth = stage.show(("face", 120 + 10 * time, 150), ("suit", 500, 330))
        cv2.imwrite(str(frames / f"{time}.jpg"), bgr)
        write_labels(tmp_path / f"masks/walk/{time}.png", truth)
    seed = ["--seed", str(tmp_path / "masks/walk/0.png")]
    for seeds in (seed, ["--box", "73", "88", "167", "212", "--box", "453", "268", "547", "392"]):
        outputs = ["--output", str(tmp_path / "out"), "--overlay", str(tmp_path / "out.mp4")]
        assert main(["track", str(frames), *seeds, *outputs]) == 0
        assert min(iou(read_labels(tmp_path / "out/5.png") == number, truth == number) for number in (1, 2)) > 0.8
    assert len(list(Video.open(tmp_path / "out.mp4").frames())) == 5
    assert main(["track", str(frames), *seed, "--output", str(tmp_path / "masks/walk")]) == 1
    options = ["--images", str(tmp_path / "images"), "--model", "frtm", "--json", str(tmp_path / "scores.json")]
    assert main(["evaluate", str(tmp_path / "masks"), *options]) == 0
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert (scores["objects"], scores["jf"] > 85) == (2, True)
