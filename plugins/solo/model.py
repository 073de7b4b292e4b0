"""Segmenting objects by the grid cell that holds their centre."""

from functools import cache, partial
from types import MappingProxyType

import torch
from torch import Tensor, nn

from instseg_ros.core.framing import Size
from instseg_ros.models.base import Prediction, Query, Tensors, make_prediction
from instseg_ros.models.pyramid import Lesson, Levels, PyramidModel, passing
from instseg_ros.nn.units import Tower, by_cell, classifier, output, with_coordinates
from instseg_ros.ops.boxes import relative
from instseg_ros.ops.cells import cell_boxes, detection_losses
from instseg_ros.ops.losses import Sums, Targets, assign_smallest, centres_inside, class_loss, dice_loss, each_view
from instseg_ros.ops.masks import mask_boxes, mask_grid
from instseg_ros.ops.nms import best_pairs, mask_ious, suppress
from instseg_ros.ops.rois import box_cover
from instseg_ros.ops.warp import resize

from .branches import Cells, DynamicBranch, SoloConfig, StaticBranch

_CENTRE = 0.2  # of a box's size: the region, around the centre of mass, whose cells take an object
_MARGIN = 0.04  # of a window's size, by which a mask may pass it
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
        if config.window_width:  # named as in FCOS, from which it can start
            self.box_tower = Tower(config.channels, config.window_width, 1, config.group_norm)
            self.sides, self.scales = output(config.window_width, 4, bias=1), nn.Parameter(torch.ones(5))

    @property
    def resizes_twice(self) -> bool:
        return self.config.letterbox

    @property
    def output_names(self) -> tuple[str, ...]:
        return "logits", *self.branch.names, *["sides"] * bool(self.config.window_width)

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
        plain = [grid[:, : self.config.channels] for grid in grids]
        outputs = by_cell([self.classifier(self.class_tower(grid)) for grid in plain]), *self.branch(maps, grids)
        if not self.config.window_width:
            return outputs
        return *outputs, by_cell(
            [self.sides(self.box_tower(grid)) * self.scales[level] for level, grid in enumerate(plain)]
        )

    def decode(self, outputs: Tensors, query: Query) -> Prediction:
        config, logits = self.config, outputs[0].float()
        table = _cell_table(config, logits.device)
        rule, best = config.suppression(query.limit, query.fixed), logits.amax(1)
        numbers = table[:, 0] if query.fixed else (best.sigmoid() > config.candidate_score).nonzero()[:, 0]
        own = logits[numbers]
        is_peak = own >= logits[table[numbers, 6:]].amax(1)
        scores = own.sigmoid()
        scores, rows, labels = best_pairs(
            scores * (is_peak & (scores > config.candidate_score) & (query.min_scores < 1)), rule
        )
        cells = table[numbers[rows]]
        windows = cell_boxes(outputs[-1][cells[:, 0]], self._points(cells, query.size)) if config.window_width else None
        masks = self._masks(outputs[1:], cells, windows, query.size, query.fixed)
        inside = masks > 0.5
        areas = inside.sum((1, 2))
        scores = scores * (masks * inside).sum((1, 2)) / areas.clamp(min=1) * (areas > cells[:, 5])
        scores, order = scores.sort(descending=True, stable=True)
        inside = inside[order] & (scores > 0)[:, None, None]
        scores, kept = suppress(mask_ious(inside, labels[order], query.fixed), scores, rule)
        kept = order[kept]
        scores, order = passing(scores, labels[kept], query, config.min_score)
        masks = masks[kept[order]]
        return make_prediction(scores, labels[kept[order]], mask_boxes(masks), masks, best)

    def _points(self, cells: Tensor, size: Size) -> Tensor:
        """x, y and stride, for rows of the table."""
        _, level, row, column, side = cells[:, :5].unbind(1)
        return torch.stack(
            ((column + 0.5) / side * size[1], (row + 0.5) / side * size[0], self.strides[0] * 2.0**level), 1
        )

    def _masks(self, outputs: Tensors, cells: Tensor, windows: Tensor | None, size: Size, fixed: bool) -> Tensor:
        own = outputs[: len(self.branch.names)]
        masks = self.branch.masks(own, Cells(*cells[:, :4].unbind(1)), mask_grid(size), fixed)
        if windows is None:
            return masks
        margins = _MARGIN * (windows[:, 2:] - windows[:, :2]) + 2
        return masks * box_cover(relative(windows + torch.cat((-margins, margins), 1), size), mask_grid(size))

    def losses(self, levels: Levels, lesson: Lesson) -> list[Sums]:
        lesson = lesson._replace(together=lesson.together and lesson.aligned and bool(self.config.window_width))
        return each_view(partial(self._view_losses, lesson), lesson.targets, self.heads(levels), lesson.together)

    def _view_losses(self, lesson: Lesson, targets: Targets, logits: Tensor, *outputs: Tensor) -> Sums:
        table, logits = _cell_table(self.config, logits.device), logits.float()
        points = self._points(table, lesson.size)

        def dice(rows: Tensor, owners: Tensor, windows: Tensor | None) -> Tensor:
            masks = self._masks(outputs, table[rows], windows, lesson.size, lesson.together)
            masks, truth = masks.flatten(1), targets.masks[owners].flatten(1) / 255
            if windows is None:
                return dice_loss(masks, truth)
            # Under dice alone a mask can fill its window, and then has no gradient left.
            inside = masks.detach() > 0
            entropy = -truth * (masks + 1e-6).log() - (1 - truth) * (1 - masks + 1e-6).log()
            return dice_loss(masks, truth) + (entropy * inside).sum(1) / (inside.sum(1) + 1)

        if self.config.window_width:
            boxes = cell_boxes(outputs[-1], points)
            sums, chosen = detection_losses(logits, boxes, points, targets, lesson.aligned, _MAX_MASKS)
            errors = dice(chosen.rows[chosen.drawn], chosen.owners[chosen.drawn], chosen.frames)
            weights = chosen.weights[chosen.drawn]
            return sums | {"masks": (3 * (weights * errors).sum(), weights.sum())}
        rows, owners = self._assign(Cells(*table[:, :4].unbind(1)), table[:, 4], targets, lesson)
        ignored, drawn = centres_inside(points, targets.ignored).any(0), slice(None, None, len(rows) // _MAX_MASKS + 1)
        errors, goals = dice(rows[drawn], owners[drawn], None), None
        if lesson.aligned:  # a cell whose mask was not drawn has no known score
            ignored, goals = ignored.index_fill(0, rows, True), 1 - errors.detach()
            rows, owners = rows[drawn], owners[drawn]
        return {
            "classes": (class_loss(logits, rows, targets.labels[owners], goals, ignored), errors.new_tensor(len(rows))),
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
        return assign_smallest(fits, scales)


@cache
def _cell_table(config: SoloConfig, device: torch.device) -> Tensor:
    """For each cell: its `Cells` fields, its grid's side, its least mask area, and its neighbours above and left."""
    table: list[tuple[int, ...]] = []
    for level, (side, area) in enumerate(zip(config.grids, config.min_cells, strict=True)):
        for row, column in (divmod(place, side) for place in range(side * side)):
            number, up, left = len(table), side * (row > 0), int(column > 0)
            table.append((number, level, row, column, side, area, number - up, number - left, number - up - left))
    return torch.tensor(table, device=device)
