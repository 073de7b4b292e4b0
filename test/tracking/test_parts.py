"""The target model's algebra, J&F, label images and the authors' files."""

import collections

import cv2
import numpy as np
import PIL.Image
import pytest
import torch
from torch.nn import functional as F

from instseg_plugins.frtm.samples import Memory, pixel_weights, to_quadratic
from instseg_plugins.frtm.target import TargetModel
from instseg_ros.evaluation.tracking import contour_accuracy, region_similarity
from instseg_ros.io.sequences import read_labels, write_labels
from instseg_ros.models.checkpoint import read_checkpoint


@pytest.mark.parametrize("seed", range(5))
def test_the_stored_quadratic_is_the_loss_at_every_pixel(seed):
    torch.manual_seed(seed)
    cells, pixels = torch.randint(2, 9, (2,)).tolist(), torch.randint(20, 90, (2,)).tolist()
    features, masks = torch.randn(3, 7, *cells), torch.rand(3, *pixels) ** 12
    target = TargetModel.random(7, 5, features.device)
    memory = Memory(target.project(features), to_quadratic(masks, tuple(cells)), 6, 0.1)
    scores = F.conv2d(
        F.conv2d(features, target.projection[..., None, None]), target.kernel.T.view(1, 5, 3, 3), padding=1
    )
    errors = (pixel_weights(masks) * (F.interpolate(scores, pixels, mode="bilinear")[:, 0] - masks) ** 2).sum((1, 2))
    assert target.loss(memory) == pytest.approx(float(errors @ torch.tensor([0.5, 0.25, 0.25])), rel=1e-4)


def blob_pairs():
    random = np.random.default_rng(0)
    for size in ((854, 480), (320, 240), (101, 333)):
        fields = [cv2.resize(random.normal(0, 1, (6, 6)), size) for _ in range(2)]
        yield fields[0] + 0.3 * fields[1] > 0.5, fields[0] > 0.5


def test_j_and_f_equal_vos_benchmarks():
    """The expected values are from the Evaluator of vos-benchmark 0.1.0, on these masks."""
    expected = [(0.4473, 0.4073), (0.7874, 0.637), (0.7447, 0.7299)]
    ours = [(region_similarity(*pair), contour_accuracy(*pair)) for pair in blob_pairs()]
    assert np.array(ours) == pytest.approx(np.array(expected), abs=2e-4)
    empty, full = np.zeros((9, 9), bool), np.eye(9, dtype=bool)
    assert [measure(empty, other) for measure in (region_similarity, contour_accuracy) for other in (empty, full)] == [
        1,
        0,
        1,
        0,
    ]


@pytest.mark.parametrize("mode", ["P", "L", "RGB", "RGBA", "I;16", "1", "255"])
def test_a_seed_means_the_same_however_it_is_saved(mode, tmp_path):
    labels, path = np.eye(8, dtype=np.uint8), tmp_path / "seed.png"
    write_labels(path, labels)
    if mode in ("RGB", "RGBA"):
        PIL.Image.open(path).convert(mode).save(path)
    elif mode != "P":
        PIL.Image.fromarray(
            {"L": labels, "I;16": labels.astype("u2"), "1": labels > 0, "255": labels * 255}[mode]
        ).save(path)
    assert np.array_equal(read_labels(path), labels)


class Meter:
    def __init__(self):
        self.total = 3.0

    def __setstate__(self, state):
        raise AssertionError("code from the checkpoint ran")


@pytest.mark.parametrize("zipped", [False, True])
def test_objects_beside_the_weights_are_skipped_and_never_built(zipped, tmp_path, monkeypatch):
    monkeypatch.setattr(Meter, "__module__", "support")
    monkeypatch.setattr("support.Meter", Meter, raising=False)
    saved = {"stats": collections.defaultdict(Meter, loss=Meter()), "model": {"w": torch.ones(2)}, "epoch": 260}
    torch.save(saved, tmp_path / "rn18_all.pth", _use_new_zipfile_serialization=zipped)
    assert read_checkpoint(tmp_path / "rn18_all.pth")[0]["w"].tolist() == [1, 1]
