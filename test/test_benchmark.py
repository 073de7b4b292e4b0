"""The benchmark's bookkeeping. No test depends on how fast anything is."""

import json

import numpy as np
import pytest

from instseg_ros.benchmark import tracking
from instseg_ros.benchmark.python_api import FEW, MANY, Player
from instseg_ros.benchmark.scenes import Case, Footage
from instseg_ros.benchmark.targets import judge
from instseg_ros.benchmark.timings import Timings
from instseg_ros.cli.main import main
from instseg_ros.io.sample import sample_clip
from instseg_ros.io.writing import video_writer
from support import person_only


def test_scenes_hold_what_their_names_say(tuned):
    footage = Footage(sample_clip())
    for case, count in ((Case(scene="empty"), 0), (FEW, 5), (MANY, 100)):
        player = Player(tuned, case, footage, 1, False)
        player.play([120, 121])
        assert player.timings.summary()["instances"] == count
    assert tuned.selection.score_threshold == 0.3


def test_targets_are_judged_on_means_and_by_frame_kind():
    def summary(*milliseconds):
        timings = Timings()
        for index, each in enumerate(milliseconds):
            timings.add(each / 1000, index == 0, 0)
        return timings.summary()

    times = {Case(): (70, 40, 40), Case("1080p"): (70, 70, 70), FEW: (50,), MANY: (60,)}
    python = {str(case): {"chosen": summary(*each), "plain": summary(450)} for case, each in times.items()}
    targets = judge({"python": python, "on_gpu": False, "chosen": "openvino int8"}, authors_ms=400)
    assert [(pytest.approx(each.value), each.met) for each in targets] == [
        (9, True), (8, False), (1.4, False), (1.2, True), (1, True), (1, True),
    ]  # fmt: skip


def test_the_command_reaches_every_interface(starter, street, tmp_path, capsys):
    pytest.importorskip("rclpy")
    model, clip, output = tmp_path / "small.safetensors", tmp_path / "clip.mp4", tmp_path / "report.json"
    person_only(starter, 128).save(model)
    with video_writer(clip, 25, street[0].shape[:2]) as write:
        for frame in street[110:136]:
            write(frame)
    options = ["--model", model, "--backend", "torch", "--rounds", 1, "--json", output, "--check", "--authors-ms", 1e-3]
    assert main(["benchmark", str(clip), *map(str, options)]) == 1
    assert "times faster than the authors' code" in capsys.readouterr().err
    report = json.loads(output.read_text())
    assert list(report["ros"]) == ["320x240 video", "640x480 video", "1080p video", "4K video"]
    for interface in ("python", "cli", "ros"):
        assert all(
            np.isfinite(paths[path]["mean"]) for paths in report[interface].values() for path in ("chosen", "plain")
        )
    assert report["python"]["640x480 video, 4 cameras"]["chosen"]["frames"] == 24
    assert report["memory"]["4K 100 instances"]["chosen"] > report["memory"]["640x480 video"]["chosen"]
    assert set(report["start_up"]) == {"cold", "warm", "plain"}


def test_a_tracker_is_timed_and_judged(shared_tracker, tmp_path, monkeypatch):
    for name, value in (
        ("_CASES", (tracking.ONE, tracking.FOUR)),
        ("BLOCK", 2),
        ("_WARM_UP", 1),
        ("_MEMORY_FRAMES", 10),
    ):
        monkeypatch.setattr(tracking, name, value)
    assert main(["benchmark", "--model", "frtm", "--rounds", "1", "--json", str(tmp_path / "report.json")]) == 0
    report = json.loads((tmp_path / "report.json").read_text())
    assert [paths["chosen"]["instances"] for paths in report["python"].values()] == [1, 4]
    assert (report["growth"]["tracked"], len(report["targets"])) == (10, 5)
