"""A GPU takes a batch's losses in one call, and a CPU view by view."""

import numpy as np
import pytest
import torch

from instseg_ros.models.loading import load_model
from instseg_ros.models.pyramid import Lesson, Levels
from instseg_trainer.targets import make_targets
from instseg_trainer.views import Patch, View

SIZE = 134, 166


def targets_with(objects, random):
    def patch(label, is_stuff=False):
        corner, pixels = random.integers(0, 60, 2).tolist(), np.full(random.integers(12, 70, 2), 255, np.uint8)
        return Patch(label, *corner, pixels, is_stuff)

    patches = [patch(label) for label in range(objects)] + [patch(-1), patch(2, True)] * (objects % 2)
    return make_targets(View(np.zeros((*SIZE, 3), np.uint8), patches))


@pytest.mark.filterwarnings("error:There is a performance drop")
@pytest.mark.parametrize("name", ["solo", "solov2", "crmask", "blendmask_plus", "upsnet"])
def test_together_they_are_the_same(name, street):
    model, random = load_model(name).model, np.random.default_rng(0)
    images = torch.tensor(np.stack([frame[::2, ::3][: SIZE[0], : SIZE[1]] for frame in street[120:123]]))
    levels, targets = Levels.of(model.trunk(images.float())), [targets_with(count, random) for count in (3, 0, 6)]
    heads = [
        each.requires_grad_() for name, each in model.named_parameters() if not name.startswith(("backbone", "fpn"))
    ]

    def losses_and_gradient(together):
        views = model.losses(levels, Lesson(targets, SIZE, True, together))
        assert len(views) == (1 if together else 3)
        means = torch.stack([torch.stack([torch.stack(pair) for pair in view.values()]) for view in views]).mean(0)
        gradients = torch.autograd.grad((means[:, 0] / means[:, 1]).sum(), heads, materialize_grads=True)
        return means.detach(), torch.cat([each.flatten() for each in gradients])

    (losses, gradient), (batched_losses, batched_gradient) = map(losses_and_gradient, (False, True))
    torch.testing.assert_close(batched_losses, losses, rtol=1e-3, atol=1e-4)
    assert (batched_gradient - gradient).norm() < 0.01 * gradient.norm()
