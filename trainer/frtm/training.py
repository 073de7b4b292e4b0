"""From a starting tracker and labelled videos or stills to a trained refiner."""

import copy
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import nn

from instseg_plugins.frtm.network import Frtm
from instseg_plugins.frtm.refiner import LEVELS
from instseg_ros.models.loading import LoadedModel

from ..data.prepared import Prepared
from ..loop import Place, train
from ..run_folder import RunFolder, identify
from ..settings import Training, make_plan
from .snippets import Snippets
from .task import FrtmTask

_LEARNING_RATE = 2e-3
_STATISTICS_IMAGES = 96
_EMBEDDED_SIZE = 0.3  # root mean square; about that of the ResNet features that FRTM's constants were chosen for


def train_frtm(start: LoadedModel, data: Prepared, settings: Training, output: Path, place: Place) -> RunFolder:
    plan = make_plan(settings, len(data.training), _LEARNING_RATE, place.device.type != "cpu")
    identity = identify(start, data, settings, plan)
    training = Snippets(data.store, data.training)
    if settings.start == "backbone":
        torch.manual_seed(settings.seed)
        start = LoadedModel(_keep_backbone(cast(Frtm, start.model), training), start.calibration, start.backbone)
    task = FrtmTask(start, training, Snippets(data.store, data.held_out) if data.held_out else None, plan, place)
    folder = RunFolder(output, identity, task.export)
    train(task, plan.steps, plan.seed, place, folder)
    return folder


@torch.no_grad()
def _keep_backbone(model: Frtm, snippets: Snippets) -> Frtm:
    """A new refiner whose first layers suit the features' size, and an embedding on their principal components."""
    model = copy.deepcopy(model)
    energies, cells = torch.zeros(len(LEVELS)), []
    for number in range(_STATISTICS_IMAGES):
        bgr = snippets.draw(np.random.default_rng(number))[0].bgr
        levels = model.backbone.levels(model.normalise(torch.from_numpy(bgr)[None].flip(3).float()))
        energies += torch.stack([level.square().mean() for level in levels]) / _STATISTICS_IMAGES
        cells.append(model.embedded_from(levels)[0].flatten(1)[:, ::2])
    for name, layer in model.refiner.named_modules():
        if isinstance(layer, nn.Conv2d | nn.BatchNorm2d):
            layer.reset_parameters()
        if isinstance(layer, nn.Conv2d):
            # A residual branch starts small, and a layer with no ReLU after it needs no gain.
            is_linear = name.endswith(("conv1x1", "reduce.2", "bblock.3", "conv2"))
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear" if is_linear else "relu")
            layer.weight.mul_(0.3 if name.endswith(("bblock.3", "conv2")) else 1)
    for level, energy in zip(LEVELS, energies, strict=True):
        model.refiner.get_parameter(f"TSE.{level}.reduce.0.weight").div_(energy.sqrt())
    if model.is_light:
        _fit_embedding(model.embed, torch.cat(cells, 1), model.backbone.channels[:2])
    return model


def _fit_embedding(embed: nn.Conv2d, cells: torch.Tensor, parts: tuple[int, ...]) -> None:
    """Each backbone level among the [C, N] cells gets the same total variance first."""
    scales = torch.cat([part.var(1).sum().rsqrt().expand(len(part)) for part in cells.split(parts)])
    variances, directions = torch.linalg.eigh(torch.cov(cells * scales[:, None]))
    count = embed.out_channels
    weight = (directions[:, -count:].T * scales * _EMBEDDED_SIZE / variances[-count:].mean().sqrt()).half().float()
    embed.load_state_dict({"weight": weight[:, :, None, None], "bias": (-weight @ cells.mean(1)).half()})
