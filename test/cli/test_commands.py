import json
import sys
from importlib.util import find_spec

import cv2
import onnx
import pytest

from instseg_ros.cli.main import main
from instseg_ros.io.frames import Video
from instseg_ros.io.writing import video_writer
from instseg_ros.models.checkpoint import read_checkpoint
from instseg_ros.models.loading import load_model


def run(*arguments):
    return main([str(argument) for argument in arguments])


def test_segment_a_folder_with_one_bad_file(tmp_path, street, capsys):
    (tmp_path / "sub").mkdir()
    for name in ("a.JPG", "a.png", "sub/街.png"):
        cv2.imwrite(str(tmp_path / name), street[120])
    (tmp_path / "broken.jpg").write_bytes(b"not a picture")
    for _ in range(2):  # the second run must not read the first one's overlays
        assert run("segment", tmp_path, "--output", tmp_path, "--classes", "person") == 1
        results = json.loads((tmp_path / "results.json").read_text())
        assert {each["file_name"] for each in results} == {"a.JPG", "a.png", "sub/街.png"}
    assert {(each["category_id"], each["category_name"]) for each in results} == {(1, "person")}
    assert len(list((tmp_path / "overlays").rglob("*.jpg"))) == 3
    assert "broken.jpg" in capsys.readouterr().err


def test_segment_a_video(tmp_path, street):
    with video_writer(tmp_path / "ride.mp4", 25, street[0].shape[:2]) as write:
        for frame in street[120:128]:
            write(frame)
    assert run("segment", tmp_path / "ride.mp4", "--output", tmp_path / "out") == 0
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert {each["image_id"] for each in results} == set(range(8))
    assert {each["keyframe"] for each in results} == {True, False}
    assert len(list(Video.open(tmp_path / "out/overlays/ride.mp4").frames())) == 8


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("segment missing.jpg --output out", "missing.jpg does not exist"),
        ("segment empty.mp4 --output out", "not a video"),
        ("segment . --output out", "nothing to read"),
        ("export --model nope", "unknown model 'nope'"),
        ("export --output model.pth", "must end in .safetensors"),
        ("export --calibrate .", "needs --output"),
        ("fit-flow empty.mp4 --output model.safetensors", "not a video"),
        ("evaluate missing.json --images .", "missing.json does not exist"),
    ],
)
def test_errors_are_one_line(arguments, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.mp4").touch()
    assert run(*arguments.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_export_calibrates_and_writes_graphs(tiny_file, tmp_path, portrait_photo):
    cv2.imwrite(str(tmp_path / "photo.png"), portrait_photo)
    output = tmp_path / "calibrated.safetensors"
    assert run("export", "--model", tiny_file, "--calibrate", tmp_path, "--output", output) == 0
    assert load_model(output).calibration["proto_net.0#0"][1] > 0
    assert run("export", "--model", output, "--onnx", tmp_path, "--backend", "tensorrt", "--precision", "int8") == 0
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(tmp_path / "keyframe.int8.onnx").graph.node}


def test_an_exported_checkpoint_needs_no_hub(tmp_path):
    assert run("export", "--output", tmp_path / "whole.safetensors") == 0
    tensors, header = read_checkpoint(tmp_path / "whole.safetensors")
    assert header.backbone is None
    assert header.calibration
    assert "backbone.conv1.weight" in tensors


def test_models_and_doctor(capsys, tmp_path, monkeypatch):
    if sys.version_info >= (3, 11):  # as from the folder above a checkout
        (tmp_path / "instseg_ros/msg").mkdir(parents=True)
        monkeypatch.chdir(tmp_path)
    assert run("models") == run("doctor") == 0
    printed = capsys.readouterr().out
    assert "yolact_edge_vid_resnet50" in printed
    assert "ok   model" in printed
    assert "the nodes cannot start" not in printed or not find_spec("rclpy")
    assert run("doctor", "--weights", "missing.pth") == 1
    assert "FAIL model     no weights file" in capsys.readouterr().out
