"""The refiner's part in the training loop. Target models are fitted as in tracking, and pass no gradient."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, cast

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer

from instseg_plugins.frtm.network import Frtm
from instseg_plugins.frtm.target import TargetModel
from instseg_ros.core.images import Image
from instseg_ros.models.loading import LoadedModel

from ..echo import Echo, Ticket
from ..frozen import Features, freeze
from ..loop import Place, Task
from ..muon import muon_and_adam
from ..settings import Plan
from .snippets import REFERENCES, SIDE, Shot, Snippets, spoil_hints

_FIT_ITERATIONS = 5, 10, 10
_BOX_SHARE = 0.3  # of snippets, whose first test frame is seeded from its own box
_VALIDATION_SNIPPETS = 60


class _Item(NamedTuple):
    levels: Features
    scores: Image
    masks: list[Image]
    box: Image | None  # the first test frame's last mask, if it is a box


class Batch(NamedTuple):
    levels: list[Tensor]
    hints: Tensor
    masks: Tensor


@dataclass(frozen=True)
class _Drawer:
    snippets: Snippets
    seed: int

    def __call__(self, ticket: Ticket) -> tuple[list[Shot], Image | None]:
        random = np.random.default_rng([self.seed, ticket.slot, ticket.step % 2**32])
        shots = self.snippets.draw(random)
        x, y, width, height = cv2.boundingRect(shots[REFERENCES].mask >> 7)
        if random.random() > _BOX_SHARE or min(width, height) < 8:
            return shots, None
        margins = random.uniform(-0.02, 0.08, 4) * (-width, -height, width, height)
        left, top, right, bottom = np.add((x, y, x + width, y + height), margins).astype(int).tolist()
        return shots, cv2.rectangle(np.zeros((SIDE, SIDE), np.uint8), (left, top), (right, bottom), 255, cv2.FILLED)


class FrtmTask(Task[Batch]):
    def __init__(
        self, start: LoadedModel, training: Snippets, held_out: Snippets | None, plan: Plan, place: Place
    ) -> None:
        super().__init__()
        self._start, self._plan, self._place, self._held_out = start, plan, place, held_out
        model = cast(Frtm, start.model)
        self._hints, self._channels = 1 + model.is_light, model.config.target_channels
        self._frozen = freeze(start, Frtm.frozen_levels, (SIDE, SIDE), place)
        self.network = copy.deepcopy(model.refiner).train().requires_grad_(True)
        self._echo = Echo(_Drawer(training, plan.seed), self._encode, place.slots(plan.batch_size), plan.showings)

    def export(self, network: nn.Module) -> LoadedModel:
        model = copy.deepcopy(self._start.model)
        model.refiner.load_state_dict(network.state_dict())  # type: ignore[union-attr]
        for weight in model.get_submodule("refiner").parameters():
            weight.copy_(weight.half())  # as it will be stored
        return LoadedModel(model, {}, self._start.backbone)

    def optimisers(self) -> list[Optimizer]:
        parameters = dict(self.network.named_parameters())
        return muon_and_adam(
            parameters, self._plan.learning_rate, torch.float32, lambda name: "project.conv2" not in name
        )

    def batches(self, first_step: int) -> Iterator[Batch]:
        steps, slots = range(first_step, self._plan.steps), self._place.slots(self._plan.batch_size)
        for step, items in zip(steps, self._echo.batches(steps, self._place.workers), strict=True):
            yield self._batch(items, [np.random.default_rng([self._plan.seed, slot, step, 1]) for slot in slots])

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        logits, masks = _predict(self.network, batch)
        shared = (logits.sigmoid() * masks).sum((1, 2, 3))
        overlap = (shared + 20) / ((logits.sigmoid() + masks).sum((1, 2, 3)) - shared + 20)
        return {"pixels": 3 * F.binary_cross_entropy_with_logits(logits, masks), "overlap": 1 - overlap.mean()}

    @torch.no_grad()
    def validate(self, network: nn.Module) -> dict[str, float]:
        if self._held_out is None:
            return {}
        ious = []
        for number in range(_VALIDATION_SNIPPETS):
            items = self._encode([_Drawer(self._held_out, 0)(Ticket(0, number))])
            with self._place.accelerator.autocast():
                logits, masks = _predict(network, self._batch(items, [np.random.default_rng(number)]))
            found, true = logits > 0, masks > 0.5
            ious.append(((found & true).sum((1, 2, 3)) + 1) / ((found | true).sum((1, 2, 3)) + 1))
        return {"iou": 100 * float(torch.cat(ious).mean())}

    def _encode(self, snippets: list[tuple[list[Shot], Image | None]]) -> list[_Item]:
        items = []
        for shots, box in snippets:
            appearance, *levels = self._frozen(torch.from_numpy(np.stack([shot.bgr for shot in shots])))
            references, tests = appearance.float().contiguous().split([REFERENCES, len(shots) - REFERENCES])
            masks = [shot.mask for shot in shots]
            scores = self._fit(references, masks[:REFERENCES], _FIT_ITERATIONS).scores(tests)
            if box is not None:
                scores[0] = self._fit(tests[:1], [box], _FIT_ITERATIONS[:1]).scores(tests[:1])[0]
            kept = tuple(level[REFERENCES:].clone() for level in levels)
            items.append(_Item(kept, scores.cpu().numpy(), masks[REFERENCES:], box))
        return items

    def _fit(self, features: Tensor, masks: list[Image], iterations: tuple[int, ...]) -> TargetModel:
        target = TargetModel.random(features.shape[1], self._channels, features.device)
        target.fit(features, torch.from_numpy(np.stack(masks)[:, ::2, ::2]).to(features.device) / 255, iterations)
        return target

    def _batch(self, items: list[_Item], randoms: list[np.random.Generator]) -> Batch:
        hints = []
        for item, random in zip(items, randoms, strict=True):
            each = [spoil_hints(scores, mask, random) for scores, mask in zip(item.scores, item.masks, strict=True)]
            if item.box is not None:
                each[0][:] = (
                    item.scores[0],
                    cv2.resize(item.box, item.scores.shape[1:], interpolation=cv2.INTER_AREA) / 255,
                )
            hints += each
        device, masks = self._place.device, np.stack([mask for item in items for mask in item.masks])
        return Batch(
            [torch.cat(level) for level in zip(*(item.levels for item in items), strict=True)],
            torch.from_numpy(np.stack(hints))[:, : self._hints].to(device, memory_format=torch.channels_last),
            torch.from_numpy(masks)[:, None].to(device) / 255,
        )


def _predict(refiner: nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
    """Logits, and the truth at their resolution."""
    logits = refiner(batch.hints, refiner.reduce(batch.levels), (SIDE, SIDE)).float()  # type: ignore[operator]
    return logits, F.avg_pool2d(batch.masks, SIDE // logits.shape[2])
