"""Every segmenting layout, shrunk: from labelme files to each backend."""

import json

import numpy as np
import onnx
import pytest
import torch

from instseg_ros import Segmenter
from instseg_ros.backends.tensorrt_backend import export_for_tensorrt
from instseg_ros.backends.torch_backend import TorchBackend
from instseg_ros.cli.main import main
from instseg_ros.core.config import model_names, read_model_file
from instseg_ros.core.settings import Selection
from instseg_ros.io.frames import read_image
from instseg_ros.models.loading import LoadedModel, build_network, load_model
from instseg_ros.pipeline.compilation import Compiled, Compiler
from instseg_ros.pipeline.probe import Shape
from instseg_ros.pipeline.programs import GraphProgram, HostProgram
from instseg_ros.pipeline.runner import Runner
from parts import render_parts
from support import assert_same_objects

SMALL = {
    "backbone": "resnet18",
    "channels": 32,
    "input_size": 128,
    "short_side": 96,
    "class_names": ["washer", "plate"],
}
SHRUNK = {
    "yolact": {"short_side": None, "rescoring": False, "flow": None},
    "fcos": {"width": 32, "mask_width": 32, "class_convs": 1, "box_convs": 1, "mask_convs": 1, "blend_side": 20},
    "solo": {
        "width": 32,
        "feature_width": 32,
        "kernel_size": 16,
        "class_convs": 1,
        "mask_convs": 2,
        "grids": [12, 8, 4, 3, 2],
        "candidates": 50,
    },
    "upsnet": {
        "rpn_width": 32,
        "proposals": 30,
        "detections": 10,
        "box_width": 64,
        "box_side": 3,
        "mask_convs": 1,
        "mask_width": 16,
        "semantic_widths": [16],
        "trained_rois": 32,
        "trained_masks": 6,
        "stuff_names": ["table"],
    },
}
# Each stands for the named models that differ from it only in size.
LAYOUTS = {
    "yolact_resnet50": {},
    "yolact_plus_resnet50": {"nms": "soft"},
    "solo": {"window_width": 16},
    "solo_r50": {"nms": "hard"},
    "solov2": {"window_width": 16},
    "solov2_r50": {},
    "crmask": {},
    "crmask_r50": {"deformable": True, "nms": "matrix"},
    "blendmask_plus": {},
    "upsnet": {"semantic_inlet": 16},
    "upsnet_resnet50_coco": {"pixel_std": [58, 58, 58]},
}


def test_every_kind_of_named_segmenter_is_covered():
    def kinds(names):
        layouts = [fields for name in names if "backbone" in (fields := read_model_file(name))]
        return {(each["family"], each.get("head"), each.get("masks")) for each in layouts if each["family"] != "frtm"}

    assert kinds(model_names()) == kinds(LAYOUTS)


def untrained(name):
    fields = read_model_file(name)
    torch.manual_seed(0)
    model = build_network(fields | SMALL | SHRUNK[fields["family"]] | LAYOUTS[name] | {"category_ids": None}, name)
    for layer in model.backbone.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
    with torch.no_grad():
        model.train().backbone_levels(torch.rand(2, 8, 8, 3).mul(255).repeat_interleave(16, 1).repeat_interleave(16, 2))
    return model.eval().requires_grad_(False)


def train(name, parts, folder, *options):
    LoadedModel(untrained(name)).save(folder / "start.safetensors")
    labels = ["--stuff", "table"] if name.startswith("upsnet") else ["--classes", "washer,plate"]
    quick = ["--batch-size", "4", "--val-share", "0", "--flow-steps", "0", "--freeze", "backbone", "--mosaic", "0"]
    command = ["train", str(parts), "--model", str(folder / "start.safetensors"), "--output", str(folder / "run")]
    assert main([*command, *labels, *quick, *options]) == 0
    return folder / "run"


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return render_parts(tmp_path_factory.mktemp("parts"), 4, on_table=True)


@pytest.fixture(scope="module", params=LAYOUTS)
def trained(request, parts, tmp_path_factory):
    run = train(request.param, parts, tmp_path_factory.mktemp("family"), "--epochs", "240", "--learning-rate", "0.004")
    return load_model(run / "model.safetensors")


@pytest.fixture(scope="module")
def photos(parts):
    return [read_image(parts / f"{number}.png") for number in range(4)]


@pytest.fixture(scope="module")
def plain(trained):
    return Segmenter(trained, backend="torch", precision="fp32", score_threshold=0.1)


def test_it_overfits(plain, photos):
    overlaps = []
    for photo in photos:
        result = plain(photo)
        for name, channel in (("washer", 2), ("plate", 0)):
            mask, truth = result.masks()[result.names.index(name)], photo[..., channel] == 220
            overlaps.append((mask & truth).sum() / (mask | truth).sum())
        if result.segments is not None:
            names = np.array(["", *(each.name for each in result.segments)])[result.panoptic_image()]
            truth = np.select([photo[..., 2] == 220, photo[..., 0] == 220], ["washer", "plate"], "table")
            assert (names == truth).mean() > 0.85
    assert np.mean(overlaps) > 0.7


def test_it_survives_a_round_trip(trained, plain, photos, tmp_path):
    trained.save(tmp_path / "again.safetensors")
    again = Segmenter(tmp_path / "again.safetensors", backend="torch", precision="fp32", score_threshold=0.1)
    before, after = plain(photos[0]), again(photos[0])
    assert len(before) >= 2 and np.array_equal(after.scores, before.scores)
    assert np.array_equal(after.masks(), before.masks())


def test_an_empty_scene_gives_no_instances(trained, photos):
    segmenter = Segmenter(trained, backend="torch", precision="fp32")
    assert len(segmenter(np.full((90, 130, 3), 128, np.uint8))) == 0
    segmenter.select(score_threshold=1)
    assert segmenter(photos[0]).masks().shape == (0, 120, 160)


def test_backends_agree(trained, plain, photos):
    engine = Segmenter(trained, backend="openvino", precision="fp32", score_threshold=0.05)
    assert assert_same_objects(engine(photos[1]), plain(photos[1]), 0.98, 0.01, 0.2) >= 2
    assert {"washer", "plate"} <= set(Segmenter(trained, score_threshold=0.1)(photos[1]).names)


def test_the_gpus_program_gives_the_cpus_results(trained, photos):
    model, frames = trained.model, [photos[2], np.ascontiguousarray(photos[3][:90])]
    compiled = Compiled(model, TorchBackend("fp32", "cpu"), model.stages(), Shape(96, 128, 2), 0)
    host, graph = (
        Runner(compiled, kind).run(frames, Selection(score_threshold=0.1)).results
        for kind in (HostProgram, GraphProgram)
    )
    assert len(host[0])
    for expected, result in zip(host, graph, strict=True):
        assert result.names == expected.names
        allowed = 3 + 0.03 * expected.masks().sum((1, 2)) * model.resizes_twice
        assert ((result.masks() != expected.masks()).sum((1, 2)) <= allowed).all()
        if expected.segments is not None:
            assert (result.panoptic_image() != expected.panoptic_image()).mean() < 0.01


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_gpus_program_never_reads_a_value(name):
    model = untrained(name).to("meta")
    program = GraphProgram(Compiled(model, TorchBackend("fp32", "meta"), model.stages(), Shape(96, 128), 0))
    inputs = torch.empty(2, device="meta"), torch.empty(48, 80, 3, dtype=torch.uint8, device="meta")
    assert program.on_device(5, *inputs).table.shape[1] >= 5


def test_it_builds_in_tensorrt_with_no_plugin(builder, trained):
    compiler = Compiler(trained)
    for build in compiler.builds(compiler.shape("int8")).values():
        graph = export_for_tensorrt(build, "int8")
        assert not {"DeformConv", "RoiAlign"} & {node.op_type for node in onnx.load_from_string(graph).graph.node}
        assert len(builder.build(graph)) > 1000


@pytest.mark.parametrize("name", ["solo_r50", "crmask_r50", "blendmask_plus", "upsnet"])
def test_the_papers_recipe_lowers_the_loss(name, parts, tmp_path):
    run = train(name, parts, tmp_path, "--epochs", "41", "--recipe", "paper", "--freeze", "none")
    losses = [
        sum(each.values()) for each in json.loads((run / "report.json").read_text())["training"]["losses"].values()
    ]
    assert losses[-1] < 0.9 * losses[0]
