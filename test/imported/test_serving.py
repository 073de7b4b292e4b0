"""Other tools' ONNX files, on real engines."""

import json

import cv2
import numpy as np
import onnx
import pytest
import torch

from exports import GREEN_BOX, NAMES, SIDE, picture, write_detr, write_yolo
from instseg_ros import Segmenter
from instseg_ros.backends.openvino_backend import OpenVinoBackend
from instseg_ros.backends.tensorrt_backend import export_for_tensorrt
from instseg_ros.cli.main import main
from instseg_ros.core.errors import BackendError
from instseg_ros.core.settings import Selection
from instseg_ros.models.loading import load_model
from instseg_ros.pipeline.compilation import Compiler
from instseg_ros.pipeline.programs import GraphProgram
from instseg_ros.pipeline.runner import Runner
from support import assert_same_objects, iou

DISCS = {"red": (0.2, 0.27), "blue": (0.77, 0.7)}
KINDS = "yolo", "dynamic", "end_to_end", "detr"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    described = json.dumps({"class_id_to_name": dict(zip((1, 3, 4), NAMES, strict=True)), "num_select": 3})
    return {
        "yolo": write_yolo(folder / "yolo.onnx"),
        "dynamic": write_yolo(folder / "dynamic.onnx", dynamic=True),
        "end_to_end": write_yolo(folder / "end_to_end.onnx", end_to_end=True),
        "detr": write_detr(folder / "detr.onnx", (1, 3, 4), 6, rfdetr_inference=described),
    }


def assert_finds(result, masks):
    assert sorted(result.names) == sorted(masks)
    for name, mask, box in zip(result.names, result.masks(), result.boxes, strict=True):
        assert iou(mask, masks[name]) > 0.92
        centre = np.argwhere(masks[name]).mean(0)[::-1] + 0.5
        assert (box[:2] + box[2:]) / 2 == pytest.approx(centre, abs=max(mask.shape) / 100)


@pytest.mark.parametrize("precision", ["auto", "fp32"])
@pytest.mark.parametrize("kind", KINDS)
def test_discs_are_found_in_frames_of_any_shape(files, kind, precision):
    segmenter = Segmenter(files[kind], backend="openvino", precision=precision)
    assert segmenter.class_names == list(NAMES)
    for size in ((480, 640), (300, 170)):
        bgr, masks = picture(size, **DISCS)
        assert_finds(segmenter(bgr), masks)
    assert not len(segmenter(picture()[0]))
    segmenter.select(classes="blue")
    assert segmenter(bgr).names == ["blue"]
    segmenter.select(classes=(), max_detections=1)
    assert len(segmenter(bgr)) == 1


def test_a_mask_is_cut_at_its_box_to_the_pixel(files):
    segmenter = Segmenter(files["yolo"], backend="openvino", precision="fp32")
    y, x = np.indices((192, 256))
    for shift in np.linspace(0, 4 / SIDE, 5):
        bgr, masks = picture(green=(0.4 + shift, 0.5 + shift))
        result = segmenter(bgr)
        ((left, top, right, bottom),) = result.boxes
        assert right - left == pytest.approx(2 * GREEN_BOX, abs=0.2)
        assert masks["green"][int(top) - 2].any()  # the disc reaches past its box
        inside = (x >= left) & (x < right) & (y >= top) & (y < bottom)
        assert np.array_equal(result.masks()[0], inside)


def test_padding_is_trimmed_where_the_graph_allows(files, tmp_path):
    def shapes(model):
        compiler = Compiler(load_model(model))
        return [compiler.shape(*each).size for each in (("bf16", (480, 640)), ("bf16", (90, 30)), ("fp32", (90, 30)))]

    assert shapes(files["yolo"]) == shapes(files["dynamic"]) == [(192, 256), (256, 160), (256, 96)]
    (tmp_path / "whole.yaml").write_text(f"weights: {files['yolo']}\ntrim_padding: false")
    other_head = write_yolo(tmp_path / "p6.onnx", strides=(8, 16, 32, 64))
    bgr, masks = picture(**DISCS)
    for model in (tmp_path / "whole.yaml", other_head):
        assert shapes(model) == [(SIDE, SIDE)] * 3
        assert_finds(Segmenter(model)(bgr), masks)


@pytest.mark.parametrize("kind", ["yolo", "end_to_end", "detr"])
def test_the_gpu_program_and_batches_give_the_same(files, kind):
    compiler = Compiler(load_model(files[kind]))
    compiled = compiler.compile(OpenVinoBackend("fp32"), compiler.shape("fp32", batch=2))
    pictures = picture(**DISCS), picture(red=(0.6, 0.5))
    frames = [bgr for bgr, _ in pictures]
    fixed, plain = (Runner(compiled, program).run(frames, Selection()).results for program in (GraphProgram, None))
    for result, expected, (_, masks) in zip(fixed, plain, pictures, strict=True):
        assert_finds(result, masks)
        assert assert_same_objects(result, expected, 0.99, 1e-4) == len(masks)


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize("kind", KINDS)
def test_tensorrt_builds_graphs_that_find_the_discs(builder, files, kind, precision):
    backend, dtype = OpenVinoBackend("fp32"), np.dtype(precision.replace("fp", "float"))

    def build_and_run_on_the_cpu(build):
        graph = export_for_tensorrt(build, precision)
        onnx.checker.check_model(graph, full_check=True)
        assert len(builder.build(graph)) > 1000
        engine = backend._core.compile_model(backend._core.read_model(graph), "CPU", backend._options)
        assert {each.element_type.to_dtype() for each in (*engine.inputs, *engine.outputs)} == {dtype}
        return lambda given: tuple(map(torch.from_numpy, engine(given.numpy().astype(dtype)).to_tuple()))

    backend.compile, backend.precision, backend.takes_crops = build_and_run_on_the_cpu, precision, False
    compiler, (bgr, masks) = Compiler(load_model(files[kind])), picture(**DISCS)
    assert_finds(Runner(compiler.compile(backend, compiler.shape(precision))).run([bgr], Selection()).results[0], masks)


@pytest.mark.parametrize("kind", ["yolo", "dynamic"])
def test_prototypes_are_made_only_near_objects(files, kind):
    compiler = Compiler(load_model(files[kind]))
    compiled, cells = compiler.compile(OpenVinoBackend("fp32"), compiler.shape("fp32")), []
    engine = compiled.stages["prototypes"]
    compiled.stages["prototypes"] = lambda crop: cells.append(crop[0, ..., 0].numel()) or engine(crop)
    assert not len(Runner(compiled).run([picture()[0]], Selection()).results[0])
    assert not cells
    frames = [picture(green=(0.4, 0.5))[0]]
    result, whole = (Runner(compiled, each).run(frames, Selection()).results[0] for each in (None, GraphProgram))
    assert cells[0] <= cells[1] / 4
    assert assert_same_objects(result, whole, 0.999, 1e-4)


def test_tensorrt_refuses_a_graph_with_nms_inside(files, tmp_path):
    model = onnx.load(files["end_to_end"])
    model.graph.node.append(onnx.helper.make_node("NonMaxSuppression", ["some_boxes", "some_scores"], ["kept"]))
    for name, shape in (("some_boxes", (1, 2, 4)), ("some_scores", (1, 1, 2))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, np.float32), name))
    onnx.save(model, tmp_path / "nms.onnx")
    compiler = Compiler(load_model(tmp_path / "nms.onnx"))
    with pytest.raises(BackendError, match="without nms=True"):
        export_for_tensorrt(compiler.builds(compiler.shape("fp16"))["network"], "fp16")


@pytest.mark.parametrize("kind", ["yolo", "end_to_end", "detr"])
def test_a_broken_engine_is_caught_at_the_start_or_later(files, kind, monkeypatch):
    broken, real = {}, OpenVinoBackend.compile

    def compile_faulty(self, build):
        call = real(self, build)
        return lambda image: tuple(each * broken.get(index, 1) for index, each in enumerate(call(image)))

    monkeypatch.setattr(OpenVinoBackend, "compile", compile_faulty)
    segmenter = Segmenter(files[kind], backend="openvino", precision="fp32")
    for index in (0, 1):
        broken.clear()
        broken[index] = 0.5
        with pytest.raises(BackendError, match=r"failed the start-up check.*openvino fp32"):
            Segmenter(files[kind], backend="openvino", precision="fp32")
        broken[index] = torch.nan
        with pytest.raises(BackendError, match="not finite"):
            segmenter(picture(**DISCS)[0])


def test_a_changed_file_gets_a_new_engine(tmp_path):
    bgr, _ = picture(red=(0.5, 0.5))
    for slots, name in (((0, 1, 2), "class_0"), ((2, 1, 0), "class_2")):
        assert Segmenter(write_detr(tmp_path / "model.onnx", slots))(bgr).names == [name]


def test_the_command_line_serves_a_file(files, tmp_path):
    cv2.imwrite(str(tmp_path / "discs.png"), picture(**DISCS)[0])
    assert (
        main(["segment", str(tmp_path / "discs.png"), "--output", str(tmp_path / "out"), f"--model={files['yolo']}"])
        == 0
    )
    assert sorted(each["category_id"] for each in json.loads((tmp_path / "out/results.json").read_text())) == [1, 3]
    assert main(["export", f"--model={files['detr']}"]) == 0


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("export --output {}/model.safetensors", "cannot be written as a checkpoint"),
        ("export --calibrate {0} --output {0}/model.safetensors", "not calibrated for INT8"),
        ("export --backend openvino --precision int8", "not calibrated for INT8"),
        ("export --backend torch --precision fp32", "torch cannot run an ONNX model"),
        ("train {0} --output {0}/run", "yolo_seg models cannot be trained"),
        ("fit-flow {0} --output {0}/model.safetensors", "YOLACT models only"),
    ],
)
def test_commands_that_cannot_work_say_so(files, tmp_path, capsys, command, cause):
    cv2.imwrite(str(tmp_path / "discs.png"), picture(**DISCS)[0])
    assert main([*command.format(tmp_path).split(), f"--model={files['yolo']}"]) == 1
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "model.safetensors").exists()
