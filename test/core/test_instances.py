import numpy as np
import pytest

from instseg_ros.core.errors import InputError
from instseg_ros.core.instances import MaskCrop
from instseg_ros.core.settings import Selection
from support import random_instances


@pytest.mark.parametrize("seed", range(10))
def test_the_best_instance_owns_each_pixel(seed):
    instances = random_instances(np.random.default_rng(seed), (23, 31), 6)
    masks = instances.masks()
    covered, owner = masks.any(0), masks.argmax(0)
    assert np.array_equal(instances.instance_image(), covered * (owner + 1))
    assert np.array_equal(instances.class_image(), covered * (instances.labels[owner] + 1))


def test_selecting_keeps_fields_together():
    instances = random_instances(np.random.default_rng(0), (23, 31), 5)
    chosen = instances[np.array([False, True, False, True, False])]
    assert chosen.names == [instances.names[1], instances.names[3]]
    assert np.array_equal(chosen.masks(), instances.masks()[[1, 3]])
    assert instances[:0].masks().shape == (0, 23, 31)
    assert [each.scores[0] for each in instances] == instances.scores.tolist()


def test_too_few_mask_bytes_are_refused():
    with pytest.raises(InputError, match="do not hold a 5x5"):
        MaskCrop(0, 0, 5, 5, np.zeros(3, np.uint8))


@pytest.mark.parametrize("classes", ["person", " Person, ", ["person", ""], ("PERSON",)])
def test_one_class_however_it_is_typed(classes):
    assert Selection(classes=classes).min_scores(("cup", "person")) == [1, 0.3]
