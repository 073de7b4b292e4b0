"""Fitting FeatFlowNet to a frozen YOLACT, with the model's own full inference as the teacher."""

import copy
import hashlib
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from instseg_ros.core.errors import ModelError
from instseg_ros.models.base import Network
from instseg_ros.models.checkpoint import digest_tensors
from instseg_ros.models.loading import LoadedModel
from instseg_ros.models.yolact import FlowConfig, Yolact
from instseg_ros.nn.flow import Features, MatchingPropagator
from instseg_ros.nn.fpn import merge
from instseg_ros.nn.stage import fold_batch_norms

from ..frozen import freeze
from ..loop import Place, Task, train
from ..muon import muon_and_adam
from ..run_folder import RunFolder
from .losses import flow_losses
from .snippets import SNIPPET_LENGTH, Snippets

Pairs = tuple[list[Tensor], list[Tensor]]  # the features of keyframes, and of other frames
_BATCH = 4
_STEPS_PER_SNIPPET = 2
_KEPT_SNIPPETS = 100  # about 1.6 GB at 550 pixels
_LEARNING_RATE = 5e-4


def fit_flow(
    loaded: LoadedModel, snippets: Snippets, steps: int, seed: int, place: Place, donor: Network, scratch: Path
) -> LoadedModel:
    """Return the model with new flow weights, starting from the `donor`'s if we fitted those. Nothing else changes.

    The same call goes on from what a killed one left in `scratch`, which the caller removes once the result is safe.
    """
    model = loaded.model
    if not isinstance(model, Yolact):
        raise ModelError(f"flow can be fitted to YOLACT models only, and this one is {model.config.family}")
    torch.manual_seed(seed)
    if isinstance(donor, Yolact) and donor.config.flow and has_fitted_flow(donor):
        width, first = donor.config.flow.width, copy.deepcopy(donor.propagator)
    else:
        # Beside a narrow model, the published width would cost as much as propagation saves.
        width = min(max(model.config.channels // 3, 16), FlowConfig().width)
        first = _untrained(model.config.channels, width)
    config = model.config.model_copy(update={"flow": FlowConfig(kind="matching", width=width)})

    def export(propagator: nn.Module) -> LoadedModel:
        """Rounded as it will be stored, so that the file gives what was measured."""
        fitted, rounded = copy.deepcopy(model), copy.deepcopy(propagator).cpu().half().float()
        fitted.propagator = cast(MatchingPropagator, rounded.to(memory_format=torch.contiguous_format))
        fitted.config = config
        return LoadedModel(fitted.eval(), {}, loaded.backbone)

    identity = [digest_tensors(each.state_dict()) for each in (model, first)], config, snippets.identity, steps, seed
    folder = RunFolder(scratch / hashlib.sha256(repr(identity).encode()).hexdigest()[:16], {}, export)
    task = _FlowTask(loaded, cast(MatchingPropagator, first), snippets, seed, place)
    propagator = train(task, steps, seed, place, folder)
    place.accelerator.wait_for_everyone()
    return export(propagator)


def has_fitted_flow(model: Network) -> bool:
    return isinstance(getattr(model, "propagator", None), MatchingPropagator)


class _FlowTask(Task[Pairs]):
    network: MatchingPropagator

    def __init__(
        self, loaded: LoadedModel, propagator: MatchingPropagator, snippets: Snippets, seed: int, place: Place
    ) -> None:
        super().__init__()
        self.network, self._snippets, self._place = propagator.requires_grad_(True), snippets, place
        self._seed = seed, place.accelerator.process_index
        size = loaded.model.config.input_size
        self._trunk = freeze(loaded, Yolact.full_trunk, (size, size), place)
        self.teacher = copy.deepcopy(cast(Yolact, loaded.model))
        fold_batch_norms(self.teacher)
        self.teacher.to(place.dtype)

    def optimisers(self) -> list[Optimizer]:
        return muon_and_adam(dict(self.network.named_parameters()), _LEARNING_RATE, self._place.dtype)

    def batches(self, first_step: int) -> Iterator[Pairs]:
        """Each snippet's features serve many pairs."""
        kept: dict[int, tuple[Tensor, ...]] = {}

        def features(number: int) -> tuple[Tensor, ...]:
            if number not in kept:
                frames = self._snippets.draw(np.random.default_rng([*self._seed, number, 0]))
                kept[number] = self._trunk(torch.from_numpy(np.stack(frames)))
            return kept[number]

        for step in count(first_step):
            random, newest = np.random.default_rng([*self._seed, step, 1]), step // _STEPS_PER_SNIPPET
            kept.pop(newest - _KEPT_SNIPPETS, None)
            numbers = random.integers(max(newest + 1 - _KEPT_SNIPPETS, 0), newest + 1, _BATCH).tolist()
            picks = [(features(number), random.permutation(SNIPPET_LENGTH)) for number in numbers]
            key, current = (
                [
                    torch.cat([snippet[level][order[role], None] for snippet, order in picks]).contiguous(
                        memory_format=torch.channels_last
                    )
                    for level in range(3)
                ]
                for role in range(2)
            )
            yield key, current

    def forward(self, batch: Pairs) -> dict[str, Tensor]:
        key, current = batch
        features, *_ = self.network(current[0], *self.network.describe(key[0]), *key[1:])
        with torch.autocast(self._place.device.type, enabled=False):
            return flow_losses(self.teacher, features, Features(merge(*current[:2]), *current[1:]))


def _untrained(channels: int, width: int) -> MatchingPropagator:
    """A propagator that starts as a plain warp along the matches."""
    propagator = MatchingPropagator(channels, width)
    flow_net = propagator.flow_net
    for layer in propagator.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, a=0.1)
    nn.init.orthogonal_(propagator.embed.weight)
    for module in (flow_net.pred2, flow_net.pred3, propagator.refine_convs):
        for parameter in module.parameters():
            nn.init.zeros_(parameter)
    return propagator
