from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch

from instseg_ros import Segmenter
from instseg_ros.backends.openvino_backend import _weight_limit
from instseg_ros.backends.torch_backend import TorchBackend
from instseg_ros.core.errors import InputError
from instseg_ros.core.settings import Selection
from instseg_ros.io.frames import read_image
from instseg_ros.pipeline.compilation import Compiled
from instseg_ros.pipeline.probe import Shape
from instseg_ros.pipeline.programs import GraphProgram, HostProgram
from instseg_ros.pipeline.runner import Runner
from support import assert_same_objects, iou, tiny_model


def test_the_default_finds_the_cyclist(tuned, street):
    result = tuned(street[125])
    person = result[result.names.index("person")]
    mask = person.masks()[0]
    assert mask[70:130, 410:440].all()  # his chest
    assert not mask[:, :340].any()
    assert np.abs(person.boxes[0] - (355, 10, 490, 272)).max() < 35
    assert (result.boxes.dtype, result.labels.dtype) == (np.float32, np.int64)


@pytest.mark.parametrize("size", [(320, 136), (1920, 816), (3840, 1632)])
def test_results_are_in_the_sources_pixels(tuned, street, size):
    expected, result = (tuned(frame) for frame in (street[120], cv2.resize(street[120], size)))
    mask = result[result.names.index("person")].masks()[0]
    assert mask.shape == size[::-1]
    assert (
        iou(cv2.resize(mask.view(np.uint8), (640, 272)) > 0, expected[expected.names.index("person")].masks()[0]) > 0.7
    )


@pytest.mark.parametrize("shape", [(480, 640, 3), (1, 1, 3), (3, 2000, 3)])
def test_a_blank_frame_is_a_valid_empty_result(tuned, shape):
    result = tuned(np.zeros(shape, np.uint8))
    assert (len(result), result.boxes.shape, result.masks().shape) == (0, (0, 4), (0, *shape[:2]))


@pytest.mark.parametrize(
    "image",
    [
        None,
        "a.jpg",
        np.zeros((9, 9), np.uint8),
        np.zeros((9, 9, 3)),
        np.zeros((0, 9, 3), np.uint8),
        np.zeros((1, 20_000, 3), np.uint8),
    ],
)
def test_bad_images_are_refused(tuned, image):
    with pytest.raises(InputError, match="image"):
        tuned(image)


def test_views_and_read_only_arrays_work(tuned, street):
    view = street[120][:, ::-1].copy()[:, ::-1]
    view.flags.writeable = False
    assert np.array_equal(tuned(view).scores, tuned(street[120]).scores)


def test_the_class_filter_comes_before_the_limit(starter, street):
    segmenter = Segmenter(starter, score_threshold=0.05, max_detections=1)
    best = segmenter(street[120]).names
    other = "car" if best == ["person"] else "person"
    segmenter.select(classes=other)
    assert segmenter(street[120]).names == [other]
    with pytest.raises(InputError, match="no class 'people'"):
        segmenter.select(classes="people", max_detections=5)
    assert segmenter(street[120]).names == [other]


def test_threads_can_share_a_segmenter(tuned, street):
    frames = street[110:134:4]
    with ThreadPoolExecutor(3) as pool:
        assert [each.scores.tolist() for each in pool.map(tuned, frames)] == [tuned(f).scores.tolist() for f in frames]


def test_openvino_fp32_equals_torch(starter, reference, street):
    ours, expected = Segmenter(starter, backend="openvino", precision="fp32").stream(), reference.stream()
    for frame in street[120:122]:
        assert assert_same_objects(ours(frame), expected(frame), 0.98, 0.02)


def test_int8_drift_on_twenty_photos(reference, shared, tmp_path):
    (tmp_path / "square.yaml").write_text("extends: yolactedge\nshort_side: 550")
    tuned = Segmenter(tmp_path / "square.yaml", backend="openvino", precision="int8", score_threshold=0.1)
    overlaps, gaps = [], []
    for path in sorted((shared / "data/coco/val").iterdir())[:20]:
        expected, result = reference(read_image(path)), tuned(read_image(path))
        masks = result.masks()
        for mask, score in zip(expected.masks(), expected.scores, strict=True):
            each = [iou(mask, other) for other in masks]
            overlaps.append(max(each))
            gaps.append(abs(result.scores[np.argmax(each)] - score))
    assert len(overlaps) > 30
    assert np.mean(overlaps) > 0.85
    assert np.mean(gaps) < (0.05 if _weight_limit() == 127 else 0.07)  # 7-bit weights are coarser


@pytest.mark.parametrize(
    "selection", [Selection(), Selection(score_threshold=0.02, max_detections=60), Selection(score_threshold=1)]
)
def test_the_gpus_program_gives_the_cpus_results(starter, street, selection):
    compiled = Compiled(starter.model, TorchBackend("fp32", "cpu"), starter.model.stages(), Shape(198, 262, 2), 0)
    frames = [street[120], cv2.resize(street[150], (333, 201))]
    outcomes = []
    for program in (HostProgram, GraphProgram):
        runner = Runner(compiled, program)
        key = runner.run(frames, selection, remember=True)
        outcomes.append((key, runner.run([np.roll(frame, 5, 1) for frame in frames], selection, key.memory)))
    for host, graph in zip(*outcomes, strict=True):
        assert graph.instance_error == pytest.approx(host.instance_error, abs=1e-4)
        assert selection.score_threshold == 1 or any(map(len, host.results))
        for expected, result in zip(host.results, graph.results, strict=True):
            assert result.names == expected.names
            np.testing.assert_allclose(result.boxes, expected.boxes, atol=1e-2)
            assert (result.masks() != expected.masks()).sum((1, 2)).max(initial=0) <= 3


def test_the_gpus_program_never_reads_a_value():
    """Meta tensors have shapes but no values, so anything that a CUDA graph could not hold raises."""
    model = tiny_model(flow={"kind": "matching"}).model.to("meta")
    program = GraphProgram(Compiled(model, TorchBackend("fp32", "meta"), model.stages(), Shape(128, 128), 0))
    inputs = torch.empty(3, device="meta"), torch.empty(48, 64, 3, dtype=torch.uint8, device="meta")
    memory = program.on_device(10, *inputs).memory
    assert program.on_device(10, *inputs, *memory).table.shape == (1, 10, 13)
