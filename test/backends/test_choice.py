"""Choosing a backend, the start-up check, and the engine cache."""

import os

import pytest
import torch

from instseg_ros import Segmenter
from instseg_ros.backends import onnx_export
from instseg_ros.backends.openvino_backend import OpenVinoBackend
from instseg_ros.core.errors import BackendError, InputError
from support import run_python, tiny_model


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("INSTSEG_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def fault(monkeypatch):
    """Once `value` is set, every OpenVINO engine gives only that."""
    state, real = {"value": None}, OpenVinoBackend.compile

    def compile_faulty(self, build):
        call = real(self, build)
        return lambda *inputs: tuple(
            each if state["value"] is None else torch.full_like(each, state["value"]) for each in call(*inputs)
        )

    monkeypatch.setattr(OpenVinoBackend, "compile", compile_faulty)
    return state


@pytest.mark.parametrize("value", [torch.nan, 0.0])
def test_a_broken_engine_fails_the_start_up_check(tiny_file, fault, value):
    fault["value"] = value
    with pytest.raises(BackendError, match="failed the start-up check"):
        Segmenter(tiny_file, backend="openvino", precision="fp32")
    fallback = Segmenter(tiny_file, precision="fp32")
    assert fallback.backend != "openvino"
    assert torch.cuda.is_available() or "openvino fp32: it failed the start-up check" in fallback.backend_reason


@pytest.mark.parametrize("value", [torch.nan, 0.0])
def test_an_engine_that_breaks_later_is_not_an_empty_scene(tiny_file, fault, portrait_photo, value):
    segmenter = Segmenter(tiny_file, backend="openvino", precision="fp32")
    fault["value"] = value
    with pytest.raises(BackendError, match="openvino fp32 gave"):
        segmenter(portrait_photo)
    fault["value"] = None
    assert len(segmenter(portrait_photo))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
@pytest.mark.parametrize(("backend", "precision"), [("tensorrt", "auto"), ("torch", "fp16")])
def test_a_missing_gpu_is_named(tiny_file, backend, precision):
    with pytest.raises(BackendError, match="no CUDA GPU"):
        Segmenter(tiny_file, backend=backend, precision=precision)


def test_choices_that_cannot_work(tiny_file):
    with pytest.raises(BackendError, match="no INT8 calibration"):
        Segmenter(tiny_file, backend="openvino", precision="int8")
    with pytest.raises(InputError, match="choose from auto, tensorrt, openvino, torch"):
        Segmenter(tiny_file, backend="cuda")
    with pytest.raises(InputError, match="no precision 'int8'"):
        Segmenter(tiny_file, backend="torch", precision="int8")


def test_the_cache_is_reused_mended_and_keyed_by_weights(own_cache, portrait_photo, monkeypatch, caplog):
    exports, real = [], onnx_export.export_onnx
    monkeypatch.setattr(
        onnx_export, "export_onnx", lambda *given, **options: exports.append(1) or real(*given, **options)
    )
    loaded = tiny_model()

    def start():
        exports.clear()
        return Segmenter(loaded, backend="openvino", precision="fp32")(portrait_photo).scores.tolist(), len(exports)

    scores, built = start()
    assert built == 2
    assert start() == (scores, 0)
    engine = next(own_cache.glob("openvino*"))
    engine.write_bytes(engine.read_bytes()[:-1000] + bytes(1000))
    assert start() == (scores, 1)
    assert f"{engine} is corrupt" in caplog.text
    loaded.model.proto_net[0].bias[0] += 1
    assert start()[1] == 2


def test_an_unwritable_cache_only_warns(own_cache, tiny_file, portrait_photo, caplog):
    own_cache.write_text("a file is in the way")
    assert len(Segmenter(tiny_file, backend="openvino", precision="fp32")(portrait_photo))
    assert "cannot write to the cache" in caplog.text


def test_openvino_telemetry_is_never_loaded(tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('telemetry was imported')")
    code = "from instseg_ros.backends.openvino_backend import import_openvino; import_openvino().Core()"
    done = run_python(code, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert done.returncode == 0, done.stderr
