"""FCOS, with a mask from each cell."""

from functools import cache, partial
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from instseg_ros.core.framing import Size
from instseg_ros.models.base import Prediction, Query, Tensors, make_prediction
from instseg_ros.models.pyramid import Lesson, Levels, PyramidConfig, PyramidModel, passing
from instseg_ros.nn.stage import on_device
from instseg_ros.nn.units import Tower, by_cell, classifier, output, unit
from instseg_ros.ops.boxes import grid_priors, relative
from instseg_ros.ops.cells import cell_boxes, detection_losses
from instseg_ros.ops.losses import Sums, Targets, dice_loss, each_view
from instseg_ros.ops.masks import mask_grid
from instseg_ros.ops.nms import select_boxes
from instseg_ros.ops.rois import crop_boxes, paste_boxes

from .masks import Bases, BoxReader, blend, decode_units, unit_channels

_MAX_MASKS = 64  # trained in a view
_TAPPED, _READ = 16, 256  # channels into and out of `BoxReader`'s convolution


class FcosConfig(PyramidConfig):
    masks: Literal["units", "blended"]  # CRMask, or BlendMask++
    class_convs: int = Field(4, ge=0, le=8)
    box_convs: int = Field(4, ge=1, le=8)
    mask_convs: int = Field(4, ge=1, le=8)  # in CRMask's own tower, or in the bases'
    width: int = Field(256, ge=8, le=1024)
    mask_width: int = Field(256, ge=8, le=1024)
    deformable: bool = False  # the last convolution of each tower
    rank: int = Field(5, ge=1, le=64)
    side: int = Field(14, ge=2, le=112)  # of what the units decode to
    unit_kernel: Literal[1, 3] = 3
    box_taps: int = Field(0, ge=0, le=16)  # a side of CRMask's `BoxReader`, or 0 for units at every cell
    bases: int = Field(4, ge=2, le=16)
    blend_side: int = Field(56, ge=2, le=112)


class Fcos(PyramidModel):
    config_class = FcosConfig
    config: FcosConfig

    def __init__(self, config: FcosConfig) -> None:
        super().__init__(config)
        self._blends, norm = config.masks == "blended", config.group_norm

        def tower(width: int, depth: int) -> Tower:
            return Tower(config.channels, width, depth, norm, config.deformable)

        self.class_tower, self.box_tower = (
            tower(config.width, config.class_convs),
            tower(config.width, config.box_convs),
        )
        self.classifier = classifier(self.class_tower.channels, len(config.class_names))
        self.sides = output(config.width, 4, bias=1)  # logarithms of distances, in strides
        self.centreness = output(config.width, 1)
        self.scales = nn.Parameter(torch.ones(5))
        channels = unit_channels(config.side, config.rank)
        self._has_bases = self._blends or config.box_taps > 0
        if self._has_bases:
            self.bases = Bases(config.channels, config.mask_width, config.mask_convs, config.bases, norm)
        if self._blends:
            self.attention = output(config.width, config.bases * channels, config.unit_kernel, spread=0.03)
            return
        self.mask_tower = tower(config.mask_width, config.mask_convs)
        if config.box_taps:
            self.units: nn.Module = unit(config.mask_width, _TAPPED, kernel=config.unit_kernel, linear=True)
            self.reader = BoxReader(_TAPPED, config.bases, config.box_taps, _READ, config.side, config.rank)
        else:
            self.units = output(config.mask_width, channels, config.unit_kernel, spread=0.03)

    @property
    def output_names(self) -> tuple[str, ...]:
        return ("logits", "sides", "centreness", "units", "bases")[: 4 + self._has_bases]

    def heads(self, levels: Levels) -> Tensors:
        hidden = [self.box_tower(level) for level in levels.features]
        outputs = (
            by_cell([self.classifier(self.class_tower(level)) for level in levels.features]),
            by_cell([self.sides(each) * self.scales[level] for level, each in enumerate(hidden)]),
            by_cell([self.centreness(each) for each in hidden]),
        )
        if self._blends:
            units = [self.attention(each) for each in hidden]
        else:
            units = [self.units(self.mask_tower(level)) for level in levels.features]
        return *outputs, by_cell(units), *([self.bases(levels.maps)] if self._has_bases else [])

    def decode(self, outputs: Tensors, query: Query) -> Prediction:
        logits, sides, centreness, units, *bases = outputs
        cells, floor = _cells(query.size, self.strides[0], logits.device), self.config.candidate_score
        lowest, best = query.min_scores.clamp(min=floor), logits.amax(1).float()
        rows = slice(None) if query.fixed else (best.sigmoid() > lowest.min()).nonzero()[:, 0]
        scores = logits[rows].float().sigmoid() * centreness[rows].float().sigmoid()
        boxes = relative(cell_boxes(sides[rows], cells[rows]), query.size).clamp(0, 1)
        scores, labels, kept = select_boxes(
            boxes, scores * (scores > lowest), self.config.suppression(query.limit, query.fixed)
        )
        scores, order = passing(scores, labels, query, floor)
        labels, kept = labels[order], kept[order]
        chosen = torch.arange(len(cells), device=cells.device)[rows][kept]
        patches = self._mask_logits(units, chosen, boxes[kept], bases, query.size).sigmoid()
        masks = paste_boxes(patches, boxes[kept], mask_grid(query.size))
        return make_prediction(scores, labels, boxes[kept], masks, best)

    def _mask_logits(self, units: Tensor, rows: Tensor, boxes: Tensor, bases: list[Tensor], size: Size) -> Tensor:
        """Of the cells in `rows`, from every cell's `units`."""
        if self.config.box_taps and not self._blends:
            grids = _grids(size, self.strides[0])
            parts = units.float().T.split([height * width for height, width in grids], 1)
            levels = [part.unflatten(1, grid) for part, grid in zip(parts, grids, strict=True)]
            own_levels = (_cells(size, self.strides[0], rows.device)[rows, 2] / self.strides[0]).log2().round()
            reader = self.reader if torch.is_grad_enabled() else on_device(self.reader, rows.device)
            chosen = reader(levels, bases[0].float(), boxes, own_levels)
        else:
            chosen = units[rows]
        maps = decode_units(chosen.float(), self.config.side, self.config.rank).float()
        return blend(maps, bases[0].float(), boxes, self.config.blend_side) if self._blends else maps[:, 0]

    def losses(self, levels: Levels, lesson: Lesson) -> list[Sums]:
        losses = partial(self._view_losses, lesson)
        return each_view(losses, lesson.targets, self.heads(levels), lesson.together and lesson.aligned)

    def _view_losses(self, lesson: Lesson, targets: Targets, *outputs: Tensor) -> Sums:
        logits, sides, centreness, units, *bases = outputs
        cells = _cells(lesson.size, self.strides[0], logits.device)
        boxes = cell_boxes(sides, cells)
        sums, (rows, owners, weights, quality, drawn, frames) = detection_losses(
            logits.float(), boxes, cells, targets, lesson.aligned, _MAX_MASKS
        )
        centring = F.binary_cross_entropy_with_logits(centreness[rows, 0].float(), quality, reduction="none")
        frames = relative(frames, lesson.size).clamp(0, 1)
        masks = self._mask_logits(units, rows[drawn], frames, bases, lesson.size)
        truth = crop_boxes(targets.masks[owners[drawn], None] / 255, frames, masks.shape[1]).flatten(1).float()
        errors = F.binary_cross_entropy_with_logits(masks.flatten(1), truth, reduction="none").mean(1)
        if lesson.aligned:
            errors = errors + dice_loss(masks.flatten(1).sigmoid(), truth)
        return sums | {
            "centreness": ((centring * (weights > 0)).sum(), (weights > 0).sum().float()),
            "masks": (2 * (weights[drawn] * errors).sum(), weights[drawn].sum()),
        }


def _grids(size: Size, finest: int) -> list[Size]:
    return [(-(-size[0] // (finest << level)), -(-size[1] // (finest << level))) for level in range(5)]


@cache
def _cells(size: Size, finest: int, device: torch.device) -> Tensor:
    """[P, 3]: x, y and stride, in pixels. Never evicted, because a CUDA graph keeps its address."""
    grids = [grid_priors(*grid, torch.full((1, 2), finest << level)) for level, grid in enumerate(_grids(size, finest))]
    return (torch.cat(grids)[:, :3] * torch.tensor([size[1], size[0], 1])).to(device)
