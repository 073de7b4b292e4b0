"""FRTM's published layouts, under seeded weights, against the authors' own outputs."""

import runpy
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from instseg_plugins.frtm.samples import Memory, pixel_weights, to_quadratic
from instseg_plugins.frtm.target import TargetModel
from instseg_plugins.frtm.tracks import merge
from instseg_ros.io.frames import read_image
from instseg_ros.io.sequences import read_labels
from instseg_ros.models.loading import load_model


@pytest.fixture(scope="module", params=["frtm_rn18", "frtm_rn101"])
def case(request, shared, tmp_path_factory):
    name, parity, folder = request.param, shared / "parity", tmp_path_factory.mktemp("frtm")
    oracle = SimpleNamespace(**runpy.run_path(str(parity / "seeded_weights.py")))
    refiner, backbone, target = (
        oracle.seeded_checkpoint(oracle.load_manifest(parity / f"manifests/{name}{part}.json"))
        for part in ("", "_backbone", "_target")
    )
    torch.save(refiner, folder / "refiner.pth")
    torch.save(backbone, folder / "resnet.pth")
    (folder / "model.yaml").write_text(f"extends: {name}\nweights: refiner.pth\nbackbone_weights: resnet.pth")
    model = load_model(folder / "model.yaml").model
    (folder / "resnet.pth").unlink()
    frames = [torch.from_numpy(read_image(parity / f"images/frame{n}.png")).flip(2).float() for n in range(2)]
    mask = torch.from_numpy(read_labels(parity / "images/labels0.png") == 2).float()
    golden = np.load(parity / f"golden/{name}.npz")
    return SimpleNamespace(
        name=name, model=model, golden=golden, oracle=oracle, target=target, frames=frames, mask=mask
    )


def assert_stage(case, name, tensor):
    expected = case.golden[f"stage/{name}"]
    assert list(tensor.shape) == case.golden[f"shape/{name}"].tolist(), name
    assert np.abs(case.oracle.sample(tensor) - expected).max() <= 1e-4 * np.abs(expected).max(), name


def test_backbone_and_refiner(case):
    model, seen = case.model, {}
    for name, module in model.refiner.named_modules():
        if f"stage/{name}" in case.golden:
            module.register_forward_hook(lambda _, __, made, name=name: seen.update({name: made.clone()}))
    assert model.working_size(300, 404) == (300, 404)
    _, *levels = model.frozen_levels(case.frames[1][None])
    _, *reduced = model.features(case.frames[1][None])
    (logits,) = model.refine(torch.from_numpy(case.golden["refiner/scores"]), *reduced)
    assert len(seen) == 16
    for name, tensor in (seen | {f"layer{n}": level for n, level in enumerate(levels, 2)} | {"logits": logits}).items():
        assert_stage(case, name, tensor)
    assert ((logits[0].numpy() > 0) != case.oracle.unpack_masks(case.golden["refiner/masks"], 404)).sum() <= 10


def test_fitting_and_updating(case):
    def appearance(*images):
        return torch.cat([case.model.frozen_levels(image[None])[0] for image in images]).contiguous()

    frame, mask, golden, config = case.frames[0], case.mask, case.golden, case.model.config
    tolerance = 0.1 if "101" in case.name else 0.01
    samples, masks = appearance(frame, frame.flip(1), frame.flip(0)), torch.stack((mask, mask.flip(1), mask.flip(0)))
    assert_stage(case, "pixel_weights", pixel_weights(masks).sqrt()[:, None])
    target = TargetModel(case.target["project.weight"].flatten(1), case.target["filter.weight"][0].flatten(1).T)
    for iterations, (_, loss) in zip(config.fit_iterations, golden["fit/losses"], strict=False):
        labels = target.fit(samples, masks, [iterations])
        memory = Memory(target.project(samples), labels, config.memory_size, config.memory_rate)
        assert target.loss(memory) == pytest.approx(loss, rel=tolerance)
    target.update(memory, config.update_iterations)
    assert target.loss(memory) == pytest.approx(golden["fit/losses"][-1, 1], rel=tolerance)
    scores, expected = target.scores(appearance(case.frames[1]))[0].numpy(), golden["fit/scores"][0, 0]
    assert np.linalg.norm(scores - expected) <= 5 * tolerance * np.linalg.norm(expected)

    for time in range(1, 9):
        features = appearance(frame.roll((2 * time, 3 * time), (0, 1)))
        moved = mask.roll((2 * time, 3 * time), (0, 1))
        memory.add(target.project(features), to_quadratic(moved[None], tuple(features.shape[2:])))
    assert memory.weights.numpy() == pytest.approx(golden["update/memory_weights"], abs=1e-6)
    before = target.loss(memory)
    target.update(memory, config.update_iterations)
    assert [before, target.loss(memory)] == pytest.approx(golden["update/losses"][0], rel=tolerance)


def test_merging(case):
    merged = merge(torch.from_numpy(case.golden["merge/input"]))
    assert merged.numpy() == pytest.approx(case.golden["merge/output"], abs=1e-5)
