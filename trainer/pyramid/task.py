"""A `PyramidModel`'s part in the training loop."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim import Optimizer

from instseg_ros.models.checkpoint import digest_tensors
from instseg_ros.models.loading import LoadedModel
from instseg_ros.models.pyramid import Lesson, Levels, PyramidModel
from instseg_ros.ops.losses import Targets

from ..echo import Echo, Ticket
from ..frozen import Features, freeze, one_view
from ..loop import Place, Task
from ..muon import muon_and_adam
from ..settings import Plan
from ..targets import make_targets
from ..views import Augmentation, Views
from .shelf import VIEWS, Shelf

Batch = list[tuple[Features, Targets]]
_FROZEN = {
    "none": ((), None),
    "backbone": (("backbone.",), PyramidModel.backbone_levels),
    "trunk": (("backbone.", "fpn."), PyramidModel.trunk),
}
_MIXED, _PLAIN = Augmentation((0.55, 1.6), 0.5, 2, True), Augmentation((0.7, 1.4), repeat_rare=True)
_MIN_VIEWS = 320
_SHOWINGS = 8  # of a shelf's views, before new ones replace them
_STUFF_SLOTS = 4  # where only some images have stuff labels, they fill one slot in this many


@dataclass(frozen=True)
class _Drawer:
    """Apart from the task, so that worker processes need no copy of the network."""

    pools: list[Views]  # the second, if any, has the images with stuff labels
    plan: Plan

    def pool_of(self, slot: int) -> int:
        return int(len(self.pools) > 1 and slot % _STUFF_SLOTS == min(_STUFF_SLOTS, self.plan.batch_size) - 1)

    def __call__(self, ticket: Ticket) -> tuple[Tensor, Targets]:
        mixes = max(ticket.step, 0) < self.plan.mosaic * self.plan.steps
        return self.draw(self.pool_of(ticket.slot), [ticket.slot, ticket.step % 2**32], mixes)

    def draw(self, pool: int, name: list[int], mixes: bool) -> tuple[Tensor, Targets]:
        random = np.random.default_rng([self.plan.seed, *name])
        view = self.pools[pool].draw(random, _MIXED if mixes and self.plan.recipe == "aligned" else _PLAIN)
        return torch.from_numpy(view.bgr), make_targets(view)


class PyramidTask(Task[Batch]):
    def __init__(
        self,
        start: LoadedModel,
        pools: list[Views],
        plan: Plan,
        place: Place,
        shelf: tuple[Path, bool],
        score: Callable[[PyramidModel], dict[str, float]],
    ) -> None:
        """`shelf` is a folder for features, and whether they are to be kept."""
        super().__init__()
        self._plan, self._place, self._score, self._size = plan, place, score, pools[0].size
        self.network = model = cast(PyramidModel, start.model)
        prefixes, layers = _FROZEN[plan.freeze]
        for name, parameter in model.named_parameters():
            is_backbone_norm = name.startswith("backbone.") and parameter.ndim == 1
            parameter.requires_grad_(not (name.startswith(prefixes) or is_backbone_norm))
        self._frozen = freeze(start, layers, self._size, place) if layers else None
        self._backbone = start.backbone if layers else None
        self._drawer, self._shelf = _Drawer(pools, plan), None
        if self._frozen and plan.freeze == "trunk" and place.device.type == "cpu":
            trunk = {name: each for name, each in model.state_dict().items() if name.startswith(prefixes)}
            self._shelf = Shelf(*shelf, self._frozen, digest_tensors(trunk))

    def export(self, network: nn.Module) -> LoadedModel:
        """Rounded as it will be stored."""
        model = cast(PyramidModel, copy.deepcopy(network).cpu().to(memory_format=torch.contiguous_format))
        for name, part in model.named_children():
            if name != "backbone":
                part.half().float()
        return LoadedModel(model, {}, self._backbone)

    def validate(self, network: nn.Module) -> dict[str, float]:
        return self._score(cast(PyramidModel, self.export(network).model))

    def optimisers(self) -> list[Optimizer]:
        learning = {name: each for name, each in self.network.named_parameters() if each.requires_grad}
        if self._plan.recipe == "paper":
            return [torch.optim.SGD(learning.values(), self._plan.learning_rate, momentum=0.9, weight_decay=1e-4)]

        def pace(name: str) -> float:
            return 0.05 if name.startswith("backbone.") else 0.3 if name.startswith("classifier.") else 1

        return muon_and_adam(
            learning, self._plan.learning_rate, self._place.dtype, lambda name: name.endswith(".conv.weight"), pace
        )

    def rate(self, step: int, steps: int) -> float:
        if self._plan.recipe == "paper":
            return min((step + 1) / min(500, steps / 8), 1) * 0.1 ** sum(step >= steps * drop / 36 for drop in (27, 33))
        return super().rate(step, steps)

    def batches(self, first_step: int) -> Iterator[Batch]:
        steps, slots = range(first_step, self._plan.steps), self._place.slots(self._plan.batch_size)
        if shelf := self._shelf:
            return ([self._from_shelf(shelf, step, slot) for slot in slots] for step in steps)
        return Echo(self._drawer, self._encode, slots, self._plan.showings).batches(steps, self._place.workers)

    def _from_shelf(self, shelf: Shelf, step: int, slot: int) -> tuple[Features, Targets]:
        """Each pass shows a pool's views in a new order."""
        drawer, plan = self._drawer, self._plan
        pool = drawer.pool_of(slot)
        peers = [each for each in range(plan.batch_size) if drawer.pool_of(each) == pool]
        count = min(max(len(drawer.pools[pool]), _MIN_VIEWS), VIEWS)
        turn, place = divmod(step * len(peers) + peers.index(slot), count)
        number = int(_order(plan.seed, turn, count)[place])
        name = [pool, turn // _SHOWINGS, number]
        return shelf.get(tuple(name), partial(drawer.draw, pool, name, number < plan.mosaic * count), self._place.dtype)

    def _encode(self, views: list[tuple[Tensor, Targets]]) -> Batch:
        images, device = torch.stack([image for image, _ in views]), self._place.device
        labels = [targets.to(device) for _, targets in views]  # first, since a copy waits for the GPU's queue
        levels = self._frozen(images) if self._frozen else (images.to(device).flip(3).float(),)
        return [(one_view(levels, row), targets) for row, targets in enumerate(labels)]

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        model = cast(PyramidModel, self.network)
        tensors = tuple(map(torch.cat, zip(*(features for features, _ in batch), strict=True)))
        if self._plan.freeze != "trunk":
            tensors = model.pyramid(*tensors) if self._frozen else model.trunk(*tensors)
        labels, on_gpu = [targets for _, targets in batch], self._place.device.type != "cpu"
        lesson = Lesson(labels, self._size, self._plan.recipe == "aligned", on_gpu)
        return self._place.normalise(model.losses(Levels.of(tensors), lesson))


@lru_cache(maxsize=4)
def _order(seed: int, turn: int, count: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, turn]).permutation(count)
