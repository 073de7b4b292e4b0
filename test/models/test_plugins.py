"""The page on adding a family, and the bundled starters."""

import re
import shlex
from pathlib import Path

import pytest

from instseg_ros import Segmenter
from instseg_ros.cli.main import main
from instseg_ros.core.errors import ModelError
from instseg_ros.io.frames import read_image
from instseg_ros.models.loading import load_model
from parts import render_parts
from support import run_python, tiny_model

STARTERS = "yolactedge_nano", "solo", "solov2", "upsnet", "crmask", "blendmask_plus"


def test_the_pages_family_trains_and_serves_through_an_entry_point(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/plugins.md").read_text()
    monkeypatch.chdir(tmp_path)
    Path("boxy.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    Path("boxy-1.dist-info").mkdir()
    Path("boxy-1.dist-info/METADATA").write_text("Name: boxy\nVersion: 1\n")
    Path("boxy-1.dist-info/entry_points.txt").write_text("[instseg_ros.families]\nboxy = boxy\n")
    Path("boxy.yaml").write_text("family: boxy\n")
    monkeypatch.syspath_prepend(tmp_path)
    render_parts(tmp_path / "my_parts", 4)
    Path("photo.jpg").write_bytes(Path("my_parts/0.png").read_bytes())
    train, segment = (shlex.split(line)[1:] for line in page.splitlines() if line.startswith("instseg "))
    assert main([*train, "--input-size", "128", "--epochs", "200", "--val-share", "0"]) == main(segment) == 0
    assert set(Segmenter("run/model.safetensors")(read_image(Path("photo.jpg"))).names) == {"plate", "washer"}
    assert not list(Path("run").glob(".features*"))


def test_plugins_load_only_when_named():
    code = "import sys; from instseg_ros.models.loading import load_model; load_model('solo'); print(list(sys.modules))"
    modules = run_python(code).stdout
    assert set(re.findall(r"instseg_plugins\.(\w+)", modules)) == {"solo"}
    assert "'sympy'" not in modules  # it slows every start


@pytest.mark.parametrize("name", STARTERS)
def test_each_starter_finds_the_cyclist_in_int8(name, street):
    segmenter = Segmenter(name, precision="int8", score_threshold=0.5 if name == "upsnet" else 0.3)  # as on its card
    result = segmenter(street[120])
    assert "person" in result.names and len(result) < 15
    assert (result.segments is not None) == (name == "upsnet")


def test_the_nano_starter_follows_the_cyclist_through_propagated_frames(street):
    stream = Segmenter("yolactedge_nano", precision="int8").stream()
    results = [stream(frame) for frame in street[118:123]]
    assert all("person" in each.names for each in results)
    assert not all(each.keyframe for each in results)


def test_a_borrowed_layer_that_has_changed_is_refused(tmp_path):
    lender, borrower, model = tmp_path / "lender.safetensors", tmp_path / "borrower.safetensors", tiny_model()
    model.save(lender)
    model.save(borrower, lender=str(lender))
    assert borrower.stat().st_size < lender.stat().st_size / 20
    assert load_model(borrower).model.proto_net[0].weight.equal(model.model.proto_net[0].weight)
    model.model.proto_net[0].weight.mul_(2)
    model.save(lender)
    with pytest.raises(ModelError, match="another version"):
        load_model(borrower)
