"""Distillation: what a larger YOLACT makes of each view, and how far the student is from that."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from instseg_ros.core.errors import ModelError
from instseg_ros.models.loading import LoadedModel, load_model
from instseg_ros.models.yolact import Yolact, YolactConfig
from instseg_ros.nn.fpn import merge
from instseg_ros.nn.units import by_cell

from ..frozen import Features
from .start import with_classes

_LEVELS = 5
ADVICE = 3 * _LEVELS + 1  # tensors: each level's features, logits and coefficients, and the prototypes
_TEMPERATURE = 2  # so that the runner-up classes, which labels say nothing of, count too


class Lesson(NamedTuple):
    """All but the last are [N, cells, channels]."""

    features: Tensor  # at the teacher's width
    logits: Tensor
    coefficients: Tensor
    prototypes: Tensor


def load_teacher(name: str, student: YolactConfig) -> LoadedModel:
    class_names = student.class_names
    teacher = load_model(name)
    if not isinstance(teacher.model, Yolact):
        raise ModelError(f"a teacher must be a YOLACT model, and {name} is {teacher.model.config.family}")
    if teacher.model.config.prototypes != student.prototypes:
        raise ModelError(f"the teacher has {teacher.model.config.prototypes} prototypes, so the model needs as many")
    teacher, known = with_classes(teacher, class_names)
    if unknown := [each for each in class_names if each not in known]:
        raise ModelError(f"the teacher does not know {', '.join(unknown[:10])}; train it on this data first")
    return teacher


def levels_and_advice(teacher: Yolact, image: Tensor) -> Features:
    """C3 to C5 come first, for a student on the same backbone."""
    backbone_levels = teacher.backbone_levels(image)
    lateral3, *coarse = teacher.laterals(*backbone_levels)
    levels = teacher.fpn.levels(merge(lateral3, coarse[0]), *coarse)
    head = teacher.prediction_layers[0].get_submodule
    hidden = list(map(head("upfeature"), levels))
    predictions = *map(head("conf_layer"), hidden), *map(head("mask_layer"), hidden)
    return *backbone_levels, *levels, *predictions, teacher.proto_net(levels[0])


def gather_advice(views: Sequence[Features], windows: Callable[..., Tensor]) -> Lesson:
    """A batch, with P3 and the prototypes cut to the `windows` that the student ran on."""
    *maps, prototypes = zip(*views, strict=True)
    batched = [torch.cat(each) if place % _LEVELS else windows(each) for place, each in enumerate(maps)]
    features, logits, coefficients = (
        by_cell(batched[first : first + _LEVELS]) for first in range(0, len(maps), _LEVELS)
    )
    return Lesson(features, logits, coefficients, windows(prototypes, scale=2))


def teaching_losses(student: Lesson, teacher: Lesson, classes: int) -> dict[str, Tensor]:
    """The two may have other priors, so cells are compared. Those that the teacher takes for objects count most."""
    (logits, coefficients), (taught_logits, taught_coefficients) = (
        _best_priors(each, classes) for each in (student, teacher)
    )
    objectness = 1 - taught_logits.softmax(2)[..., 0]

    def mean(each_cell: Tensor, background: float) -> Tensor:
        weights = objectness + background
        return ((each_cell * weights).sum(1) / weights.sum(1)).mean()

    learnt, taught = ((each / _TEMPERATURE).log_softmax(2) for each in (logits, taught_logits))
    divergence = F.kl_div(learnt, taught, reduction="none", log_target=True).sum(2)
    error, energy = (each.square().mean(2).float() for each in (student.features - teacher.features, teacher.features))
    bases, taught_bases = student.prototypes.float(), teacher.prototypes.float()
    return {
        "taught_features": 3 * mean(error / (energy + energy.mean(1, keepdim=True)), 0.03),
        "taught_classes": _TEMPERATURE**2 * mean(divergence, 0.03),
        # Labels are slowest to teach the prototypes that tell neighbours apart.
        "taught_masks": 6 * F.mse_loss(bases, taught_bases) / (taught_bases.square().mean() + 1e-6)
        + 2 * mean((coefficients - taught_coefficients).square().mean(2), 0.001),
    }


def _best_priors(lesson: Lesson, classes: int) -> tuple[Tensor, Tensor]:
    """The logits and mask coefficients of the prior in each cell that is most like an object."""
    logits = lesson.logits.unflatten(2, (-1, classes + 1))
    best = (logits[..., 1:].amax(3) - logits[..., 0]).argmax(2)[..., None, None]
    coefficients = lesson.coefficients.unflatten(2, (logits.shape[2], -1))
    logits, coefficients = (each.take_along_dim(best, 2)[:, :, 0].float() for each in (logits, coefficients))
    return logits, coefficients.tanh()
