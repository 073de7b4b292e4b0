"""YOLACT's part in the training loop."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer

from instseg_ros.models.loading import LoadedModel
from instseg_ros.models.yolact import Yolact, priors_for
from instseg_ros.nn.units import by_cell
from instseg_ros.ops.losses import Sums, Targets, each_view
from instseg_ros.ops.masks import level_grid

from ..echo import Echo, Ticket
from ..frozen import Features, freeze, one_view
from ..loop import Place, Task
from ..settings import RELEARNING_RATE, Plan
from ..targets import make_targets
from ..views import Views
from .outputs import Outputs
from .recipes import RECIPES, Recipe, semantic_loss
from .start import servable
from .teaching import ADVICE, Lesson, gather_advice, levels_and_advice, teaching_losses

_FROZEN: dict[str, tuple[tuple[str, ...], Callable[[Any, Tensor], Features] | None]] = {
    "none": ((), None),
    "backbone": (("backbone.",), Yolact.backbone_levels),
    "trunk": (("backbone.", "fpn.lat_layers."), Yolact.full_trunk),
}
_MARGIN = 2  # cells along a window's cut edges, where padding stands in for neighbours


class _Item(NamedTuple):
    features: Features
    advice: Features  # the teacher's, if there is one
    targets: Targets


Batch = list[tuple[_Item, tuple[int, int]]]  # each with its window's top left cell


@dataclass(frozen=True)
class _Drawer:
    """Apart from the task, so that worker processes need no copy of the network."""

    views: Views
    recipe: Recipe
    plan: Plan

    def __call__(self, ticket: Ticket) -> tuple[Tensor, Targets]:
        random = np.random.default_rng([self.plan.seed, ticket.slot, ticket.step % 2**32])
        view = self.views.draw(
            random, self.recipe.augmentation(max(ticket.step, 0) < self.plan.mosaic * self.plan.steps)
        )
        return torch.from_numpy(view.bgr), make_targets(view)


class YolactTask(Task[Batch]):
    def __init__(
        self,
        start: LoadedModel,
        views: Views,
        plan: Plan,
        place: Place,
        teacher: LoadedModel | None,
        score: Callable[[Yolact], dict[str, float]],
    ) -> None:
        super().__init__()
        self._plan, self._place, self._score, self._size = plan, place, score, views.size
        self._recipe = recipe = RECIPES[plan.recipe]
        model, (prefixes, layers) = cast(Yolact, start.model), _FROZEN[plan.freeze]
        self._teacher = freeze(teacher, levels_and_advice, views.size, place) if teacher else None
        shares_backbone = teacher and teacher.backbone and teacher.backbone == start.backbone
        self._borrows_levels = bool(shares_backbone) and plan.freeze == "backbone"
        self._frozen = freeze(start, layers, views.size, place) if layers and not self._borrows_levels else None
        self._start = start.calibration, start.backbone if layers else None
        self.network = nn.ModuleDict({"model": model})
        if teacher:
            self.network["adapter"] = nn.Conv2d(model.config.channels, cast(Yolact, teacher.model).config.channels, 1)
        if recipe.whole_masks:
            self.network["semantic"] = nn.Conv2d(model.config.channels, len(model.config.class_names), 1)
        relearns = plan.freeze == "none" and plan.backbone_rate >= RELEARNING_RATE
        for name, parameter in model.named_parameters():
            is_fixed_norm = name.startswith("backbone.") and parameter.ndim == 1 and not relearns
            parameter.requires_grad_(not (name.startswith((*prefixes, "propagator.")) or is_fixed_norm))
        model.train().backbone.train(relearns)
        self._cells = level_grid(views.size, 3)
        counts = [math.prod(level_grid(views.size, level)) for level in range(3, 8)]
        self._strides = (2.0 ** torch.arange(3, 8)).repeat_interleave(torch.tensor(counts))  # of each cell
        limit = recipe.window if place.device.type == "cpu" else None
        self._window = tuple(min(cells, limit or cells) for cells in self._cells)
        self._echo = Echo(_Drawer(views, recipe, plan), self._encode, place.slots(plan.batch_size), plan.showings)

    def export(self, network: nn.Module) -> LoadedModel:
        """INT8 ranges no longer hold, and nor do flow weights unless the trunk is frozen."""
        model = servable(cast(Yolact, network.model))
        for weight in model.backbone.parameters() if self._plan.freeze == "none" else ():
            weight.copy_(weight.half())
        if self._plan.freeze != "trunk" and model.config.flow:
            del model.propagator
            model.config = model.config.model_copy(update={"flow": None})
        return LoadedModel(model, {}, self._start[1])

    def validate(self, network: nn.Module) -> dict[str, float]:
        return self._score(cast(Yolact, self.export(network).model))

    def optimisers(self) -> list[Optimizer]:
        learning = {
            name.removeprefix("model."): each for name, each in self.network.named_parameters() if each.requires_grad
        }
        return self._recipe.optimisers(learning, self._plan, self._place.dtype)

    def rate(self, step: int, steps: int) -> float:
        return self._recipe.rate(step, steps) or super().rate(step, steps)

    def batches(self, first_step: int) -> Iterator[Batch]:
        steps, slots = range(first_step, self._plan.steps), self._place.slots(self._plan.batch_size)
        for step, items in zip(steps, self._echo.batches(steps, self._place.workers), strict=True):
            randoms = (np.random.default_rng([self._plan.seed, slot, step, 1]) for slot in slots)
            yield [
                (item, self._choose_window(item.targets, random)) for item, random in zip(items, randoms, strict=True)
            ]

    def _encode(self, views: list[tuple[Tensor, Targets]]) -> list[_Item]:
        images, device = torch.stack([image for image, _ in views]), self._place.device
        labels = [targets.to(device) for _, targets in views]  # first, since a copy waits for the GPU's queue
        taught = self._teacher(images) if self._teacher else ()
        if self._borrows_levels:
            levels = taught[:-ADVICE]
        else:
            levels = self._frozen(images) if self._frozen else (images.to(device).flip(3).float(),)
        return [
            _Item(one_view(levels, row), one_view(taught[-ADVICE:], row), targets) for row, targets in enumerate(labels)
        ]

    def _choose_window(self, targets: Targets, random: np.random.Generator) -> tuple[int, int]:
        """Mostly on an object, since that is where masks are learnt."""
        if self._window == self._cells:
            return 0, 0
        centre = random.random(2) * self._cells
        if len(targets.boxes) and random.random() < 0.85:
            box = targets.boxes[random.integers(len(targets.boxes))].numpy()[::-1] / 8
            centre = box[2:] + random.random(2) * (box[:2] - box[2:]) + random.uniform(-4, 4, 2)
        top, left = np.clip(centre - np.divide(self._window, 2), 0, np.subtract(self._cells, self._window)).round()
        return int(top), int(left)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        model = cast(Yolact, self.network.model)
        corners = [corner for _, corner in batch]
        levels = self._pyramid(model, [item.features for item, _ in batch], corners)
        predictions, prototypes = model.prediction_layers[0](levels), model.proto_net(levels[0])
        semantic = self.network.get_submodule("semantic")(levels[0]).float() if self._recipe.whole_masks else None
        with torch.autocast(self._place.device.type, enabled=False):
            losses = self._place.normalise(self._sums(model, batch, [x.float() for x in (*predictions, prototypes)]))
            if semantic is not None:
                each_view = [semantic_loss(x, item.targets) for x, (item, _) in zip(semantic, batch, strict=True)]
                losses["semantic"] = torch.stack(each_view).mean()
        if self._teacher:
            features = by_cell([self.network.get_submodule("adapter")(level) for level in levels])
            logits, coefficients = (each.reshape(*features.shape[:2], -1) for each in predictions[1:])
            advice = gather_advice([item.advice for item, _ in batch], partial(self._windows, corners=corners))
            student = Lesson(features, logits, coefficients, prototypes)
            losses |= teaching_losses(student, advice, len(model.config.class_names))
        return losses

    def _sums(self, model: Yolact, batch: Batch, tensors: list[Tensor]) -> list[Sums]:
        def losses(corner: tuple[int, int], targets: Targets, *own: Tensor) -> Sums:
            return self._recipe.losses(self._outputs(model, corner, *own), targets, getattr(model, "mask_scorer", None))

        targets = [item.targets for item, _ in batch]
        if self._window == self._cells:
            return each_view(partial(losses, (0, 0)), targets, tensors, self._recipe.fixed_shapes)
        return list(map(losses, (corner for _, corner in batch), targets, *(each.unbind() for each in tensors)))

    def _windows(self, maps: Sequence[Tensor], corners: list[tuple[int, int]], scale: int = 1) -> Tensor:
        """Of maps with `scale` cells a side for each of P3's."""
        rows, columns = self._window
        crops = [
            each[..., scale * y : scale * (y + rows), scale * x : scale * (x + columns)]
            for each, (y, x) in zip(maps, corners, strict=True)
        ]
        return torch.cat(crops).contiguous(memory_format=torch.channels_last)

    def _pyramid(self, model: Yolact, features: list[Features], corners: list[tuple[int, int]]) -> list[Tensor]:
        """P3 in each view's window, and P4 to P7 whole. P3 and the protonet are seven eighths of the work."""
        windows = partial(self._windows, corners=corners)
        if self._plan.freeze == "none":
            fine, *coarse = model.backbone_levels(torch.cat([image for (image,) in features]))
            level3 = windows(fine.split(1))
        else:
            fine_levels, *coarse_levels = zip(*features, strict=True)
            level3, coarse = windows(fine_levels), [torch.cat(level) for level in coarse_levels]
        if self._plan.from_backbone and self._plan.freeze != "none" and self._recipe.dropout:
            coarse = [self._drop_channels(level) for level in coarse]
        if self._plan.freeze != "trunk":
            level3, *coarse = model.laterals(level3, *coarse)
        merged3 = level3 + windows(F.interpolate(coarse[0], self._cells, mode="bilinear").split(1))
        return model.fpn.levels(merged3, *coarse)

    def _drop_channels(self, features: Tensor) -> Tensor:
        """Drawn for the whole batch, so that the number of processes changes nothing."""
        share, size = self._recipe.dropout, self._plan.batch_size
        kept = torch.rand(size, features.shape[1], 1, 1)[self._place.slots(size)] > share
        return features * (kept / (1 - share)).to(features)

    def _outputs(self, model: Yolact, corner: tuple[int, int], *tensors: Tensor) -> Outputs:
        """One view's outputs, without the window's margin."""
        *predictions, prototypes = tensors
        device, per_cell = prototypes.device, model.config.priors_per_cell
        exact = [
            slice(start + _MARGIN * (start > 0), start + side - _MARGIN * (start + side < cells))
            for start, side, cells in zip(corner, self._window, self._cells, strict=True)
        ]
        within = [slice(span.start - start, span.stop - start) for span, start in zip(exact, corner, strict=True)]

        def rows(grid: tuple[int, ...], spans: list[slice], total: int) -> Tensor:
            numbers, fine = torch.arange(total, device=device), grid[0] * grid[1] * per_cell
            return torch.cat((numbers[:fine].view(*grid, -1)[spans[0], spans[1]].flatten(), numbers[fine:]))

        size = torch.tensor(self._size[::-1], device=device)
        priors = priors_for(model.config, *self._size, device) * size.repeat(2)
        kept, cell = rows(self._window, within, len(predictions[0])), size / size.new_tensor(self._cells[::-1]) / 2
        window, crop = ([slice(2 * span.start, 2 * span.stop) for span in spans] for spans in (exact, within))
        bounds = cell.new_tensor([window[1].start, window[0].start, window[1].stop, window[0].stop]) * cell.repeat(2)
        used = rows(self._cells, exact, len(priors))
        offsets, logits, coefficients = (each.index_select(0, kept) for each in predictions)
        return Outputs(
            priors[used],
            self._strides.to(device).repeat_interleave(per_cell)[used],
            offsets,
            logits,
            coefficients,
            prototypes[:, crop[0], crop[1]],
            (window[0], window[1]),
            bounds,
            cell,
        )
