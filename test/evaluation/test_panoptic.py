import cv2
import numpy as np
import pytest
import torch
from torchmetrics.functional.detection import panoptic_quality

from instseg_ros.evaluation.panoptic import Quality


@pytest.mark.parametrize("seed", range(5))
def test_pq_agrees_with_torchmetrics(seed):
    random, quality, pairs = np.random.default_rng(seed), Quality(), []
    for _ in range(6):
        truth = cv2.resize(random.integers(0, 9, (3, 4), np.uint8), (60, 45), interpolation=cv2.INTER_NEAREST)
        found = np.roll(truth, random.integers(-4, 5, 2), (0, 1))
        true = np.array([0, 4, 5, *random.integers(1, 4, 6)])  # void, two kinds of stuff, and things
        given = np.where((random.random(9) < 0.2) & (true < 4), random.integers(1, 4, 9), true)
        given[0] = 1  # torchmetrics excuses what a result leaves void, and COCO does not
        classes = ({n: int(kind) for n, kind in enumerate(each) if kind} for each in (true, given))
        quality.add(truth, next(classes), (), found, next(classes))
        pairs.append([np.dstack((given[found], found)), np.dstack((true[truth], truth))])
    expected = panoptic_quality(
        *torch.tensor(np.array(pairs)).unbind(1), {1, 2, 3}, {4, 5}, allow_unknown_preds_category=True
    )
    assert 10 < quality.mean(range(6)) == pytest.approx(100 * float(expected), abs=1e-3)


def test_a_crowd_excuses_results_of_its_class_alone():
    truth, found = np.array([[1, 1, 1, 1, 2, 2, 2, 2]]), np.array([[1, 1, 1, 0, 2, 2, 3, 3]])
    quality = Quality()
    quality.add(truth, {1: "person", 2: "person"}, {2}, found, {1: "person", 2: "person", 3: "dog"})
    assert (quality.mean({"person"}), quality.mean({"person", "dog"})) == (75, 37.5)
