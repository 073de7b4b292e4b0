"""The authors' checkpoint layouts, under seeded weights, against their own code's outputs."""

import runpy
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from instseg_ros import Segmenter
from instseg_ros.backends.torch_backend import TorchBackend
from instseg_ros.core.config import model_names
from instseg_ros.core.settings import Selection
from instseg_ros.io.frames import read_image
from instseg_ros.models.loading import LoadedModel, load_model
from instseg_ros.models.yolact import priors_for
from instseg_ros.pipeline.compilation import Compiled
from instseg_ros.pipeline.probe import Shape
from instseg_ros.pipeline.runner import Runner

LAYOUTS = [name for name in model_names() if name.startswith("yolact_")]


def test_every_golden_has_a_layout(shared):
    goldens = {path.stem for path in (shared / "parity/golden").glob("yolact_*.npz")}
    assert goldens == set(LAYOUTS)


def load_seeded(name, parity, folder):
    oracle, weights = SimpleNamespace(**runpy.run_path(str(parity / "seeded_weights.py"))), folder / "published.pth"
    torch.save(oracle.seeded_checkpoint(oracle.load_manifest(parity / f"manifests/{name}.json")), weights)
    model = load_model(name, weights).model
    weights.unlink()
    return oracle, model


def watch(model):
    """Collect intermediate tensors under the goldens' names."""
    seen = {}

    def keep(module, **pickers):
        module.register_forward_hook(
            lambda _, given, made: seen.update({k: f(given, made) for k, f in pickers.items()})
        )

    for level, lateral, smooth in zip((5, 4, 3), model.fpn.lat_layers, model.fpn.pred_layers, strict=True):
        keep(smooth, **{f"merged{level}": lambda given, _: given[0], f"P{level}": lambda _, made: made})
        if level == 3:
            keep(lateral, lateral3=lambda _, made: made)
    for level, layer in zip((6, 7), model.fpn.downsample_layers, strict=True):
        keep(layer, **{f"P{level}": lambda _, made: made})
    for index, layer in enumerate(model.backbone.layers):
        keep(layer, **{f"backbone{index}": lambda _, made: made})
    keep(model.proto_net, proto=lambda _, made: made.permute(0, 2, 3, 1))
    keep(
        model.prediction_layers[0],
        loc=lambda _, made: made[0],
        conf=lambda _, made: made[1].softmax(2),
        coeff=lambda _, made: made[2].tanh(),
    )
    if model.config.flow:
        for level, head in ((4, model.propagator.flow_net.pred2), (5, model.propagator.flow_net.pred3)):
            keep(
                head,
                **{
                    f"{part}{level}": lambda _, made, part=part: getattr(made, part)
                    for part in ("flow", "scale", "bias")
                },
            )
    return seen


def assert_stages_match(seen, golden, prefix, oracle):
    assert {"proto", "loc", "conf", "coeff", "P3", "P7"} <= seen.keys() or seen.keys() >= {"mask_features", "kernel4"}
    for name, tensor in seen.items():
        if f"stage/{prefix}{name}" in golden:
            expected = golden[f"stage/{prefix}{name}"]
            assert list(tensor.shape) == golden[f"shape/{prefix}{name}"].tolist(), name
            assert np.abs(oracle.sample(tensor) - expected).max() <= 1e-4 * np.abs(expected).max(), name
    seen.clear()


def assert_detections_match(result, golden, prefix, oracle):
    labels, scores, boxes, packed = (golden[f"{prefix}det/{key}"] for key in ("classes", "scores", "boxes", "masks"))
    if f"{prefix}det/mask_scores" in golden:  # YOLACT++'s, which we publish
        scores = np.minimum(scores, golden[f"{prefix}det/mask_scores"])
        labels, scores, boxes, packed = (each[scores > 0] for each in (labels, scores, boxes, packed))
    assert len(result) == len(labels) > 20
    masks = result.masks()
    for label, score, box, mask in zip(labels, scores, boxes, oracle.unpack_masks(packed, masks.shape[2]), strict=True):
        distance = np.abs(result.boxes.astype(int) - box).max(1)
        twins = np.flatnonzero((result.labels == label) & (distance <= 1) & (np.abs(result.scores - score) <= 5e-4))
        assert len(twins), f"nothing matches class {label} at {box}"
        assert min((masks[twin] != mask).sum() for twin in twins) <= max(10, 0.005 * mask.sum())


@pytest.mark.parametrize("name", LAYOUTS)
def test_published_checkpoint_matches_its_golden(name, shared, tmp_path):
    parity = shared / "parity"
    oracle, model = load_seeded(name, parity, tmp_path)
    golden = np.load(parity / f"golden/{name}.npz")
    size = (model.config.input_size,) * 2
    runner = Runner(Compiled(model, TorchBackend("fp32", "cpu"), model.stages(), Shape(*size), 0))
    everything = Selection(score_threshold=0)
    seen = watch(model)

    first = runner.run([read_image(parity / "images/frame0.png")], everything, remember=True)
    seen["priors"] = priors_for(model.config, *size, torch.device("cpu"))
    assert_stages_match(seen, golden, "", oracle)
    assert_detections_match(first.results[0], golden, "", oracle)

    assert bool(first.memory) == ("next/det/scores" in golden)
    if first.memory:
        second = runner.run([read_image(parity / "images/frame1.png")], everything, first.memory)
        assert not second.results[0].keyframe
        assert "backbone2" not in seen
        assert_stages_match(seen, golden, "next/", oracle)
        assert_detections_match(second.results[0], golden, "next/", oracle)


@pytest.mark.parametrize("name", ["solov2_r50", "solov2_light_r18"])
def test_mmdetections_solov2_matches_its_golden(name, shared, tmp_path):
    oracle, model = load_seeded(name, shared / "parity", tmp_path)
    golden, made = (
        np.load(shared / f"parity/golden/{name}.npz"),
        {"kernel": [], "class_logits": [], "P": [], "input": []},
    )
    model.branch.kernels.register_forward_hook(lambda *each: made["kernel"].append(each[2]))
    model.classifier.register_forward_hook(lambda *each: made["class_logits"].append(each[2]))
    model.fpn.register_forward_hook(lambda *each: made["P"].extend(each[2]))
    model.backbone.conv1.register_forward_hook(lambda *each: made["input"].append(each[1][0]))
    model.branch.outlet.register_forward_hook(lambda *each: made.update(mask_features=each[2]))
    frame = read_image(shared / "parity/images/frame0.png")
    shape = Shape(*model.input_shape(frame.shape[:2], True))
    runner = Runner(Compiled(model, TorchBackend("fp32", "cpu"), model.stages(), shape, 0))
    (result,) = runner.run([frame], Selection(score_threshold=0)).results

    seen = {f"{key}{n + 2 * (key == 'P')}": made[key][n] for key in ("kernel", "class_logits", "P") for n in range(5)}
    assert_stages_match(seen | {"input": made["input"][0], "mask_features": made["mask_features"]}, golden, "", oracle)
    masks, truth = result.masks(), oracle.unpack_masks(golden["det/masks"], frame.shape[1])
    assert len(result) == len(truth) > 20
    for label, score, mask in zip(golden["det/classes"], golden["det/scores"], truth, strict=True):
        twins = np.flatnonzero((result.labels == label) & (np.abs(result.scores - score) <= 5e-4))
        assert min((masks[twin] != mask).sum() for twin in twins) <= max(10, 0.005 * mask.sum())


@pytest.mark.parametrize("name", ["upsnet_resnet50_coco", "upsnet_resnet50_cityscapes"])
def test_upsnets_published_layout_loads_and_runs(name, shared, tmp_path):
    """There is no golden, because the authors' licence covers their code's outputs."""
    _, model = load_seeded(name, shared / "parity", tmp_path)
    model.config = model.config.model_copy(
        update={"input_size": 256, "short_side": 192, "proposals": 100, "detections": 10}
    )
    frame = read_image(shared / "parity/images/frame0.png")
    result = Segmenter(LoadedModel(model), backend="torch", score_threshold=0.05)(frame)
    assert len(result) and any(each.instance is None for each in result.segments)
    assert sum(each.crop.area for each in result.segments) == np.count_nonzero(result.panoptic_image())
