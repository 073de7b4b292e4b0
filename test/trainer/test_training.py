"""`instseg train`, end to end."""

import errno
import json
import os
import re
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from instseg_ros import Segmenter, Tracker
from instseg_ros.cli.main import main
from instseg_ros.io.frames import read_image
from instseg_ros.models.classifiers import read_classifier
from instseg_ros.models.hub import locate_weights
from instseg_ros.models.loading import load_model
from instseg_trainer import loop
from instseg_trainer.echo import Echo
from instseg_trainer.yolact.recipes import Aligned
from instseg_trainer.yolact.start import with_classes
from instseg_trainer.yolact.task import YolactTask
from parts import render_parts, save_labelme
from support import tiny_model


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return render_parts(tmp_path_factory.mktemp("parts"), 8)


@pytest.fixture(scope="module")
def command(parts, tiny_file):
    def make(output, *options, data=parts):
        quick = ["--epochs", "8", "--batch-size", "4", "--val-share", "0", "--flow-steps", "0", "--freeze", "backbone"]
        return ["train", str(data), "--model", str(tiny_file), "--output", str(output), *quick, *options]

    return make


@pytest.fixture(scope="module")
def whole_run(command, tmp_path_factory):
    output = tmp_path_factory.mktemp("whole")
    assert main(command(output)) == 0
    return output


def weights(path):
    return torch.cat([each.flatten().float() for each in load_model(path).model.state_dict().values()])


def report(output):
    return json.loads((output / "report.json").read_text())


def test_the_tutorial(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
    monkeypatch.chdir(tmp_path)
    render_parts(tmp_path / "parts", 10)
    render_parts(tmp_path / "new_photos", 3, seed=1)
    commands = [shlex.split(line)[1:] for line in page.splitlines() if line.startswith("instseg ")]
    assert [each[0] for each in commands] == ["label", "train", "segment", "convert", "evaluate"]
    for arguments in commands[1:]:  # test_labelling.py runs the first, on a smaller SAM
        assert main(arguments + ["--epochs", "50", "--input-size", "166"] * (arguments[0] == "train")) == 0
    launch = re.search(r"ros2 launch instseg_ros (\S+) model:=(\S+)", page)
    assert launch[0] in capsys.readouterr().out
    assert json.loads(Path("scores.json").read_text())["mask_ap"] > 60
    assert report(Path("run"))["classes"].keys() == {"plate", "washer"}
    assert all(read_image(Path("run") / name).std() > 10 for name in ("curves.png", "worst.jpg"))
    assert not list(Path("run").glob(".images-?"))

    segmenter = Segmenter(launch[2], score_threshold=0.4)
    stream, photo = segmenter.stream(), read_image(Path("new_photos/0.png"))
    results = [stream(np.roll(photo, 2 * step, 1)) for step in range(2)]
    assert segmenter.precision == "int8"
    assert [(sorted(each.names), each.keyframe) for each in results] == [
        (["plate", "washer"], key) for key in (True, False)
    ]


def test_matching_classes_keep_what_the_starter_knew(starter, street):
    narrowed, kept = with_classes(starter, ["gear", "Person"], category_ids=None, input_size=294, short_side=None)
    assert kept == ["Person"]
    assert Segmenter(narrowed, backend="torch")(street[120]).names[0] == "Person"


def test_a_killed_run_goes_on_to_the_same_weights(command, whole_run, tmp_path):
    process = subprocess.Popen([sys.executable, "-m", "instseg_ros.cli.main", *command(tmp_path)])
    while process.poll() is None and not (
        (tmp_path / "state.pt").exists() and (tmp_path / "state.pt").stat().st_size > 1e5
    ):
        time.sleep(0.005)
    process.kill()
    process.wait()
    assert 0 < torch.load(tmp_path / "state.pt")["progress"]["step"] < 16
    assert main(command(tmp_path)) == 0
    assert torch.equal(weights(tmp_path / "model.safetensors"), weights(whole_run / "model.safetensors"))


@pytest.mark.parametrize("writes", [1, 2, 4])
def test_a_full_disk_loses_no_checkpoint(writes, command, whole_run, tmp_path, monkeypatch, capsys):
    write, done = Path.write_bytes, []

    def write_until_full(path, content):
        if len(done) == writes:
            write(path, content[:100])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
        done.append(write(path, content))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_until_full)
        assert main(command(tmp_path)) == 1
    assert "No space left" in capsys.readouterr().err
    assert [path.name for path in tmp_path.glob("*.safetensors") if load_model(path)] == ["last.safetensors"] * (
        writes > 1
    )
    assert main(command(tmp_path)) == 0
    assert torch.equal(weights(tmp_path / "model.safetensors"), weights(whole_run / "model.safetensors"))


def test_another_run_is_never_overwritten(command, whole_run, tmp_path, capsys):
    before = (whole_run / "model.safetensors").read_bytes()
    assert main(command(whole_run, "--seed", "1")) == 1
    assert "a run with other seed" in capsys.readouterr().err
    (tmp_path / "model.safetensors").write_bytes(before)
    assert main(command(tmp_path)) == 1
    assert (whole_run / "model.safetensors").read_bytes() == (tmp_path / "model.safetensors").read_bytes() == before


@pytest.mark.parametrize("recipe", ["aligned", "paper"])
def test_divergence_fails_and_keeps_the_last_good_checkpoint(recipe, command, tiny_file, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(loop, "_SAVE_EVERY", 0)
    monkeypatch.setattr(YolactTask, "rate", lambda _, step, __: 1e-5 if step < 2 else 1)
    assert main(command(tmp_path, "--learning-rate", "10", "--recipe", recipe)) == 1
    assert "diverged" in capsys.readouterr().err
    kept, start = (
        load_model(path).model.fpn.pred_layers[0].weight for path in (tmp_path / "last.safetensors", tiny_file)
    )
    assert 0 < (kept - start).abs().max() < 0.01
    assert not (tmp_path / "model.safetensors").exists()


@pytest.mark.parametrize(
    "options", ["--start backbone --flow-steps 2", "--recipe paper --start backbone --freeze none"]
)
def test_each_recipe_learns_from_mostly_empty_images(options, command, tmp_path):
    data = render_parts(tmp_path / "data", 1)
    for number in range(5):
        save_labelme(data / f"empty{number}.json", np.full((120, 160, 3), 40 * number, np.uint8), [])
    (data / "broken.json").write_text('{"shapes": [], "imageData": "AAAA"}')
    assert main(command(tmp_path / "run", "--batch-size", "1", "--epochs", "7", *options.split(), data=data)) == 0
    result = report(tmp_path / "run")
    assert result["training_images"] == 6
    assert np.isfinite(list(result["training"]["recent"].values())).all()
    assert result["training"]["recent"]["classes"] < result["training"]["losses"]["1"]["classes"]
    assert Segmenter(tmp_path / "run/model.safetensors", backend="torch").propagates == ("flow" in options)


@pytest.mark.parametrize("recipe", ["aligned", "paper"])
def test_yolact_plus_trains(recipe, command, tmp_path):
    plus = {"deformable": (0, 0, 0, 2), "prior_octaves": 3, "square_priors": False, "rescoring": True}
    tiny_model(backbone="resnet18", input_size=256, **plus).save(tmp_path / "plus.safetensors")
    options = "--recipe", recipe, "--epochs", "1", "--freeze", "none", "--model", str(tmp_path / "plus.safetensors")
    assert main(command(tmp_path / "run", *options)) == 0
    before, after = (load_model(tmp_path / name).model for name in ("plus.safetensors", "run/model.safetensors"))
    assert not torch.equal(*(each.backbone.layers[3][0].conv2.conv_offset_mask.weight for each in (before, after)))
    assert (
        after.config.rescoring == ("mask_iou" in report(tmp_path / "run")["training"]["recent"]) == (recipe == "paper")
    )


@pytest.mark.parametrize("freeze", ["backbone", "none"])
def test_a_narrow_layout_learns_from_a_teacher(freeze, command, tmp_path, capsys):
    teacher, layout = tmp_path / "teacher.safetensors", tmp_path / "narrow.yaml"
    tiny_model(class_names=("Washer", "bolt", "plate")).save(teacher)
    layout.write_text("extends: yolactedge_nano\nbackbone: mobilenetv2\nchannels: 16\ninput_size: 262\nshort_side: 134")
    options = "--model", layout, "--weights", teacher, "--start", "backbone", "--freeze", freeze, "--epochs", "6"
    assert main(command(tmp_path / "run", *map(str, options), "--teacher", str(teacher))) == 0
    progress = report(tmp_path / "run")["training"]
    for name in ("taught_features", "taught_classes", "taught_masks"):
        assert progress["recent"][name] < progress["losses"]["1"][name]
    assert load_model(tmp_path / "run/model.safetensors").model.config.channels == 16
    assert main(command(tmp_path / "run", *map(str, options))) == 1
    assert "teacher" in capsys.readouterr().err


@pytest.mark.parametrize("model", ["solov2", "frtm"])
def test_other_families_refuse_a_teacher(model, command, tmp_path, capsys):
    assert main(command(tmp_path, "--model", model, "--teacher", "yolactedge")) == 1
    assert "only a YOLACT model" in capsys.readouterr().err


def test_a_layout_learns_on_its_own_imagenet_backbone(command, tmp_path):
    layout, classifier = tmp_path / "small.yaml", "hf://timm/mobilenetv2_100.ra_in1k/model.safetensors"
    layout.write_text(f"family: yolact\nbackbone: mobilenetv2\nbackbone_weights: {classifier}\nchannels: 16")
    options = "--model", str(layout), "--start", "backbone", "--input-size", "96", "--epochs", "1"
    variances = []
    for rate in ("0.1", "0.5"):
        assert main(command(tmp_path / rate, *options, "--freeze", "none", "--backbone-rate", rate)) == 0
        variances.append(load_model(tmp_path / rate / "model.safetensors").model.backbone.layers[0][1].running_var)
    published = read_classifier(locate_weights(classifier))
    assert [torch.equal(each, published["backbone.layers.0.1.running_var"]) for each in variances] == [True, False]


def test_batched_losses_teach_what_each_view_s_do(command, whole_run, tmp_path, monkeypatch):
    monkeypatch.setattr(Aligned, "fixed_shapes", False)
    assert main(command(tmp_path)) == 0
    batched, looped = (report(each)["training"] for each in (whole_run, tmp_path))
    assert looped["losses"]["1"] == pytest.approx(batched["losses"]["1"], rel=1e-4)
    assert looped["recent"] == pytest.approx(batched["recent"], rel=0.05)


def test_workers_draw_the_same_batches(command, whole_run, tmp_path, monkeypatch):
    monkeypatch.setattr(loop.Place, "workers", 1)
    assert main(command(tmp_path)) == 0
    assert torch.equal(weights(tmp_path / "last.safetensors"), weights(whole_run / "last.safetensors"))


def test_a_teacher_must_know_the_classes(command, tiny_file, tmp_path, capsys):
    assert main(command(tmp_path, "--teacher", str(tiny_file))) == 1
    assert "the teacher does not know" in capsys.readouterr().err


@pytest.mark.parametrize("showings", [2, 4])
def test_each_process_draws_as_many_views_in_every_step(showings):
    for rank in range(2):
        encoded = []
        echo = Echo(tuple, lambda views, seen=encoded: seen.append(len(views)) or views, range(rank, 8, 2), showings)
        assert len(list(echo.batches(range(120), 0))) == len(encoded)
        assert set(encoded[100:]) == {4 // showings}


def test_two_processes_learn_what_one_does(command, whole_run, tiny_file, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}".split()
    arguments = [sys.executable, *launcher, "-m", "instseg_ros.cli.main", *command(tmp_path)]
    subprocess.run(arguments, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, timeout=300, check=True)
    one, two = (report(each)["training"]["losses"] for each in (whole_run, tmp_path))
    assert two["1"] == pytest.approx(one["1"], rel=0.01)
    assert two["11"] == pytest.approx(one["11"], rel=0.05)
    name = "fpn.pred_layers.2.weight"
    start, *ends = (
        load_model(path).model.state_dict()[name]
        for path in (tiny_file, whole_run / "last.safetensors", tmp_path / "last.safetensors")
    )
    assert torch.cosine_similarity(*((end - start).flatten() for end in ends), 0) > 0.9


def test_a_tracker_trains_in_the_same_loop(tmp_path, monkeypatch):
    monkeypatch.setattr("instseg_trainer.frtm.training._STATISTICS_IMAGES", 4)
    data = render_parts(tmp_path / "data", 3)
    options = "--model frtm --start backbone --batch-size 1 --epochs 20 --val-share 0"
    assert main(["train", str(data), "--output", str(tmp_path / "run"), *options.split()]) == 0
    progress = report(tmp_path / "run")["training"]
    assert progress["recent"]["pixels"] < 0.7 * progress["losses"]["1"]["pixels"]
    assert Tracker(tmp_path / "run/model.safetensors", backend="torch", frame_size=(32, 32)).states == {}
