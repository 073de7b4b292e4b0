"""Segmenting objects by the grid cell that holds their centre."""

from functools import cache
from types import MappingProxyType

import torch
from torch import Tensor
from torch.nn import functional as F

from instseg_ros.models.base import Prediction, Query, Tensors, make_prediction
from instseg_ros.models.pyramid import Lesson, Levels, PyramidModel, passing
from instseg_ros.nn.units import Tower, by_cell, classifier, with_coordinates
from instseg_ros.ops.boxes import relative
from instseg_ros.ops.losses import Sums, Targets, centres_inside, class_loss, dice_loss
from instseg_ros.ops.masks import mask_boxes, mask_grid
from instseg_ros.ops.nms import best_pairs, mask_ious, suppress
from instseg_ros.ops.warp import resize

from .branches import Cells, DynamicBranch, SoloConfig, StaticBranch

_CENTRE = 0.2  # of a box's size: the region, around the centre of mass, whose cells take an object
_MAX_MASKS = 48  # trained in a view


class Solo(PyramidModel):
    config_class = SoloConfig
    config: SoloConfig
    published_names = MappingProxyType(
        {
            r"^neck\.lateral_convs": "fpn.laterals",
            r"^neck\.fpn_convs": "fpn.smoothers",
            r"^mask_head\.cls_convs": "class_tower",
            r"^mask_head\.conv_cls": "classifier",
            r"^mask_head\.kernel_convs": "branch.tower",
            r"^mask_head\.conv_kernel": "branch.kernels",
            r"^mask_head\.mask_feature_head\.convs_all_levels\.(\d)\.conv(\d)": r"branch.levels.\1.\2",
            r"^mask_head\.mask_feature_head\.conv_pred": "branch.outlet",
        }
    )

    def __init__(self, config: SoloConfig) -> None:
        super().__init__(config)
        self.class_tower = Tower(config.channels, config.width, config.class_convs, config.group_norm)
        self.classifier = classifier(self.class_tower.channels, len(config.class_names))
        self.branch = DynamicBranch(config) if config.head == "dynamic" else StaticBranch(config)

    @property
    def output_names(self) -> tuple[str, ...]:
        return "logits", *self.branch.names

    def heads(self, levels: Levels) -> Tensors:
        features, maps = list(levels.features), levels.maps
        if self.config.pyramid == "p2":  # the outer levels take their neighbours' sizes
            features[0], features[4] = (
                resize(features[outer], features[inner].shape[2:]) for outer, inner in ((0, 1), (4, 3))
            )
            maps = maps if self.config.head == "dynamic" else features
        is_located = self.config.head == "dynamic"
        grids = [
            resize(with_coordinates(each) if is_located else each, (side, side))
            for each, side in zip(features, self.config.grids, strict=True)
        ]
        logits = by_cell([self.classifier(self.class_tower(grid[:, : self.config.channels])) for grid in grids])
        return logits, *self.branch(maps, grids)

    def decode(self, outputs: Tensors, query: Query) -> Prediction:
        config, logits = self.config, outputs[0].float()
        table = _cell_table(config, logits.device)
        rule, best = config.suppression(query.limit, query.fixed), logits.amax(1)
        numbers = table[:, 0] if query.fixed else (best.sigmoid() > config.candidate_score).nonzero()[:, 0]
        own = logits[numbers]
        is_peak = own >= logits[table[numbers, 5:]].amax(1)
        scores = own.sigmoid()
        scores, rows, labels = best_pairs(
            scores * (is_peak & (scores > config.candidate_score) & (query.min_scores < 1)), rule
        )
        cells = table[numbers[rows]]
        masks = self.branch.masks(outputs[1:], Cells(*cells[:, :4].unbind(1)), mask_grid(query.size), query.fixed)
        inside = masks > 0.5
        areas = inside.sum((1, 2))
        scores = scores * (masks * inside).sum((1, 2)) / areas.clamp(min=1) * (areas > cells[:, 4])
        scores, order = scores.sort(descending=True, stable=True)
        inside = inside[order] & (scores > 0)[:, None, None]
        scores, kept = suppress(mask_ious(inside, labels[order], query.fixed), scores, rule)
        kept = order[kept]
        scores, order = passing(scores, labels[kept], query, config.min_score)
        masks = masks[kept[order]]
        return make_prediction(scores, labels[kept[order]], mask_boxes(masks), masks, best)

    def losses(self, levels: Levels, lesson: Lesson) -> list[Sums]:
        views = zip(lesson.targets, *(each.unbind() for each in self.heads(levels)), strict=True)
        return [self._view_losses(lesson, *view) for view in views]

    def _view_losses(self, lesson: Lesson, targets: Targets, logits: Tensor, *outputs: Tensor) -> Sums:
        cells = Cells(*_cell_table(self.config, logits.device)[:, :4].unbind(1))
        sides = cells.level.new_tensor(self.config.grids)[cells.level]
        rows, owners = self._assign(cells, sides, targets, lesson)
        ignored = centres_inside(
            (torch.stack((cells.column, cells.row), 1) + 0.5) / sides[:, None], relative(targets.ignored, lesson.size)
        ).any(0)
        drawn = slice(None, None, len(rows) // _MAX_MASKS + 1)
        masks = self.branch.masks(outputs, Cells(*(each[rows[drawn]] for each in cells)), mask_grid(lesson.size), False)
        errors = dice_loss(masks.flatten(1), targets.masks[owners[drawn]].flatten(1) / 255)
        goals = None
        if lesson.aligned:  # a cell whose mask was not drawn has no known score
            ignored, rows, owners, goals = (
                ignored.index_fill(0, rows, True),
                rows[drawn],
                owners[drawn],
                1 - errors.detach(),
            )
        count = errors.new_tensor(len(rows))
        return {
            "classes": (class_loss(logits.float(), rows, targets.labels[owners], goals, ignored), count),
            "masks": (3 * errors.sum(), errors.new_tensor(len(errors))),
        }

    def _assign(self, cells: Cells, sides: Tensor, targets: Targets, lesson: Lesson) -> tuple[Tensor, Tensor]:
        """The positive cells and their objects. The smaller object takes a contested cell."""
        boxes, ranges = relative(targets.boxes, lesson.size), targets.boxes.new_tensor(self.config.scale_ranges)
        scales = (targets.boxes[:, 2:] - targets.boxes[:, :2]).prod(1, keepdim=True).sqrt()
        fits = (scales >= ranges[cells.level, 0]) & (scales <= ranges[cells.level, 1])
        for axis, places in enumerate((cells.column, cells.row)):
            mass = targets.masks.sum(1 + axis, dtype=torch.float32)
            shares = (torch.arange(mass.shape[1], device=mass.device) + 0.5) / mass.shape[1]
            centres = (mass * shares).sum(1, keepdim=True) / mass.sum(1, keepdim=True).clamp(min=1)
            half = (boxes[:, axis + 2, None] - boxes[:, axis, None]) * _CENTRE / 2
            low, middle, high = (((centres + shift * half) * sides).floor() for shift in (-1, 0, 1))
            fits &= (places >= low.maximum(middle - 1)) & (places <= high.minimum(middle + 1))
        least, owners = F.pad(scales.expand_as(fits).masked_fill(~fits, torch.inf), (0, 0, 0, 1), value=torch.inf).min(
            0
        )
        rows = least.isfinite().nonzero()[:, 0]
        return rows, owners[rows]


@cache
def _cell_table(config: SoloConfig, device: torch.device) -> Tensor:
    """For each cell: its `Cells` fields, its least mask area, and the numbers of its neighbours above and left."""
    table: list[tuple[int, ...]] = []
    for level, (side, area) in enumerate(zip(config.grids, config.min_cells, strict=True)):
        for row, column in (divmod(place, side) for place in range(side * side)):
            number, up, left = len(table), side * (row > 0), int(column > 0)
            table.append((number, level, row, column, area, number - up, number - left, number - up - left))
    return torch.tensor(table, device=device)
