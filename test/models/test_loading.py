import http.server
import os
import socket
import threading

import pytest
import safetensors.torch
import torch

from instseg_ros.core.errors import ModelError
from instseg_ros.core.files import ASSETS
from instseg_ros.models.checkpoint import read_checkpoint, write_checkpoint
from instseg_ros.models.loading import load_model
from instseg_ros.models.registry import model_class
from support import run_python, tiny_model

LAYOUT = "extends: yolact_edge_mobilenetv2\nchannels: 32\ninput_size: 128\nclass_names: [nut, bolt, gear]\n"


@pytest.fixture
def published(tmp_path):
    """A bare state dict and the YAML file that describes it."""
    torch.save(tiny_model().model.state_dict(), tmp_path / "tiny.pth")
    (tmp_path / "tiny.yaml").write_text(f"{LAYOUT}weights: tiny.pth\n")
    return tmp_path / "tiny.yaml", tmp_path / "tiny.pth"


def test_a_checkpoint_round_trips(tmp_path):
    saved = tiny_model(flow={"kind": "matching"}, class_names=("螺母", "bolt"))
    saved.calibration = {"backbone.layers.0.0#0": (-2.0, 2.5)}
    saved.save(tmp_path / "model.safetensors")
    loaded = load_model(tmp_path / "model.safetensors")
    assert (loaded.model.config, loaded.calibration) == (saved.model.config, saved.calibration)
    for (name, tensor), original in zip(loaded.model.named_parameters(), saved.model.parameters(), strict=True):
        assert torch.equal(tensor, original), name


def test_classes_come_from_the_checkpoint(tiny_file):
    assert load_model("yolactedge", tiny_file).model.config.class_names == ("nut", "bolt", "gear")
    assert load_model("yolact_edge_mobilenetv2", tiny_file).model.config.class_names == ("nut", "bolt", "gear")


def test_a_named_layout_changes_nothing_in_a_checkpoint(tiny_file):
    assert load_model("yolact_edge_mobilenetv2", tiny_file).model.config == load_model(tiny_file).model.config
    with pytest.raises(ModelError, match="does not fit model yolact_base"):
        load_model("yolact_base", tiny_file)


def test_a_yaml_file_can_change_one_setting_of_the_starter(starter, tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: yolactedge\nflow: {warp_limit: 0.1}\n")
    config = load_model(tmp_path / "mine.yaml").model.config
    assert (config.flow.kind, config.flow.warp_limit) == ("matching", 0.1)
    assert config.class_names == starter.model.config.class_names


def test_a_yaml_file_as_windows_saves_it(published):
    layout, _ = published
    layout.write_bytes(f"\ufeff{LAYOUT}weights: .\\tiny.pth\nflow:\n".replace("\n", "\r\n").encode())
    assert load_model(layout).model.config.class_names == ("nut", "bolt", "gear")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("class_names: person", "class_names"),
        ("class_names: [a, b]", r"its 2 classes.*conf_layer.weight is \[12, 32, 3, 3\], not \[9, 32, 3, 3\]"),
        ("class_names: [a, a, b]", "twice"),
        ("input_sise: 300", "input_sise"),
        ("flow: {}", r"missing \(first: propagator"),
        ("backbone: resnet50", "unexpected"),
        ("family: yolo", "unknown model family 'yolo'"),
        ("channels: [", "cannot read model file"),
    ],
)
def test_a_layout_that_does_not_fit_names_the_cause(published, line, cause):
    layout, weights = published
    key = line.split(":")[0]
    layout.write_text("".join(each for each in LAYOUT.splitlines(True) if not each.startswith(key)) + line)
    with pytest.raises(ModelError, match=cause):
        load_model(layout, weights)


@pytest.mark.parametrize("kept", [0, 5, 5000, -100])
def test_truncated_checkpoints(published, tiny_file, tmp_path, kept):
    for whole in (published[1], tiny_file):
        cut = tmp_path / f"cut{whole.suffix}"
        cut.write_bytes(whole.read_bytes()[:kept])
        with pytest.raises(ModelError, match=rf"cut{whole.suffix} is (truncated|not a checkpoint)"):
            load_model(published[0], cut)


def test_loading_runs_no_code(published, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": MakesAFolder()}, published[1])
    with pytest.raises(ModelError, match="could run code"):
        load_model(published[0])
    assert not (tmp_path / "ran").exists()


def test_other_unusable_weights(published, tiny_file, tmp_path):
    tensors, header = read_checkpoint(tiny_file)
    path = tmp_path / "bad.safetensors"
    write_checkpoint(path, tensors | {"proto_net.0.bias": torch.full((32,), torch.nan)}, header)
    with pytest.raises(ModelError, match=r"not finite \(first: proto_net.0.bias"):
        load_model(path)
    safetensors.torch.save_file(tensors, path, {"instseg_ros": '{"format_version": 99, "new": 1}'})
    with pytest.raises(ModelError, match="format version 99"):
        load_model(path)
    with pytest.raises(ModelError, match="does not describe its model"):
        load_model(weights=published[1])
    with pytest.raises(ModelError, match=r"download https://drive.* yourself"):
        load_model("yolact_edge")
    with pytest.raises(ModelError, match="no weights file at runs/private"):
        load_model(weights="runs/private")


def test_a_changed_hub_backbone_is_refused(tmp_path):
    tensors, header = read_checkpoint(ASSETS / "yolactedge.safetensors")
    other = header.backbone.model_copy(update={"digest": "0" * 64})
    write_checkpoint(tmp_path / "model.safetensors", tensors, header.model_copy(update={"backbone": other}))
    with pytest.raises(ModelError, match="not the backbone that this model was trained on"):
        load_model(tmp_path / "model.safetensors")


def load_from_hub(port, home, code):
    hub = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": str(home), "HF_HUB_CACHE": str(home / "hub")}
    return run_python(f"from instseg_ros.models.loading import load_model\n{code}", env=os.environ | hub)


def test_an_authors_file_loads_from_the_hub_by_name_and_then_offline(tmp_path):
    model = tiny_model(backbone="resnet50", channels=256, class_names=[str(n) for n in range(80)]).model
    torch.save(model.state_dict(), tmp_path / "served.pth")
    content, asked = (tmp_path / "served.pth").read_bytes(), []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            is_file = self.path == "/dbolya/yolact-resnet50/resolve/main/yolact_resnet50_54_800000.pth"
            self.send_response(200 if is_file else 404)
            for name, value in {
                "ETag": '"abc"',
                "X-Repo-Commit": "1" * 40,
                "Content-Length": len(content) * is_file,
            }.items():
                self.send_header(name, value)
            self.end_headers()
            return is_file

        def do_GET(self):
            if self.do_HEAD():
                self.wfile.write(content)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        code = "print(load_model({}).model.proto_net[0].bias[0].item())"
        first = load_from_hub(server.server_port, tmp_path, code.format("'yolact_resnet50'"))
        asked.clear()
        second = load_from_hub(server.server_port, tmp_path, code.format("weights='dbolya/yolact-resnet50'"))
        server.shutdown()
    assert first.stdout == second.stdout == f"{model.proto_net[0].bias[0].item()}\n", first.stderr + second.stderr
    assert not asked


def test_an_unreachable_hub_is_explained(tmp_path):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        done = load_from_hub(not_listening.getsockname()[1], tmp_path, "load_model()")
    message = done.stderr.splitlines()[-1]
    assert "cannot get model.safetensors from facebook/detr-resnet-50" in message
    assert "instseg export --output" in message


def test_another_package_can_add_a_family(tmp_path, monkeypatch):
    (tmp_path / "theirs.py").write_text("from instseg_ros.models.yolact import Yolact\nclass MODEL(Yolact): pass\n")
    (metadata := tmp_path / "theirs-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: theirs\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[instseg_ros.families]\nnovel = theirs\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert model_class("novel").__module__ == "theirs"
