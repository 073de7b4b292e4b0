"""Mask R-CNN and a semantic head, as three stages with proposals and NMS between them."""

from functools import partial
from types import MappingProxyType

import torch
from torch import Tensor
from torch.nn import functional as F

from instseg_ros.core.framing import Size
from instseg_ros.models.base import Prediction, Query, Stages, Tensors, make_prediction
from instseg_ros.models.pyramid import Lesson, Levels, PyramidModel, passing
from instseg_ros.nn.stage import Stage
from instseg_ros.ops.boxes import relative, to_priors
from instseg_ros.ops.losses import Sums, Targets, each_view
from instseg_ros.ops.masks import mask_grid
from instseg_ros.ops.nms import best_pairs, box_ious, suppress
from instseg_ros.ops.rois import crop_boxes, paste_boxes

from .config import UpsnetConfig
from .heads import MASK_SIDE, BoxHead, MaskHead, Rpn, SemanticHead, of_class
from .losses import box_loss, dense_losses, known_objects, rpn_losses, sample_rois
from .panoptic import choose_things, segment
from .regions import BOX_WEIGHTS, Pooling, anchors, deltas_between, propose, shift, stack_levels

_MASK_SCALE = 224


class Upsnet(PyramidModel):
    config_class = UpsnetConfig
    config: UpsnetConfig
    published_names = MappingProxyType(
        {
            r"^resnet_backbone\.conv1\.": "backbone.",
            **{rf"^resnet_backbone\.res{level + 2}\.layers": f"backbone.layers.{level}" for level in range(4)},
            **{rf"^fpn\.fpn_p{level + 2}_1x1": f"fpn.laterals.{level}.conv" for level in range(4)},
            **{rf"^fpn\.fpn_p{level + 2}": f"fpn.smoothers.{level}.conv" for level in range(4)},
            r"^fpn\.fpn_gap": "fpn.context",
            r"^rpn\.conv_proposal\.0": "rpn.hidden.conv",
            r"^(rcnn\.fc\d)\.0": r"\1.conv",
            **{rf"mask_conv{place + 1}\.0": f"tower.{place}.conv" for place in range(4)},
            r"mask_deconv1\.0": "deconv",
            r"fcn_subnet\.conv\.(\d)\.0\.": r"tower.\1.",
            r"\.conv_offset\.": ".conv.conv_offset_mask.",
        }
    )

    def __init__(self, config: UpsnetConfig) -> None:
        super().__init__(config)
        self.rpn, self.rcnn, self.mask_branch = Rpn(config), BoxHead(config), MaskHead(config)
        self.fcn_head = SemanticHead(config, self.backbone.channels[-1])
        self._has_own_maps = config.pyramid == "starter"
        strides = (*self.strides[:4], *self.strides[: 3 * self._has_own_maps])
        self._box_pooling = Pooling(strides, 0, 4, config.box_scale, config.box_side, config.samples, config.aligned)
        first, count = (4, 3) if self._has_own_maps else (0, 4)
        self._mask_pooling = Pooling(strides, first, count, _MASK_SCALE, MASK_SIDE, config.samples, config.aligned)

    @classmethod
    def adopt_published(cls, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        def adapt(name: str, tensor: Tensor) -> Tensor:
            if name == "backbone.conv1.weight":  # the authors' reads BGR
                return tensor.flip(1)
            side = 7 if name.startswith("rcnn.fc6") else 1
            is_matrix = tensor.ndim == 2 and tensor.shape[1] % side**2 == 0
            return tensor.reshape(len(tensor), -1, side, side) if is_matrix else tensor

        return {name: adapt(name, tensor) for name, tensor in super().adopt_published(tensors).items()}

    def class_rows(self) -> dict[str, list[str]]:
        things = ["", *self.config.class_names]
        rows = {"rcnn.cls_score": things, "fcn_head.score": [*self.config.stuff_names, *self.config.class_names]}
        if not self.config.shared_outputs:
            rows["rcnn.bbox_pred"] = [f"{name}/{side}" for name in things for side in range(4)]
            rows["mask_branch.mask_score"] = things
        return rows

    @property
    def output_names(self) -> tuple[str, ...]:
        return "stack", "objectness", "deltas", "semantic"

    def heads(self, levels: Levels) -> Tensors:
        stack = stack_levels([*levels.features[:4], *levels.maps[: 3 * self._has_own_maps]])
        return stack, *self.rpn(levels.features), self.fcn_head(levels).permute(0, 2, 3, 1)

    def boxes(self, stack: Tensor, grid: Tensor) -> Tensors:
        return self.rcnn(self._box_pooling.read(stack, grid))

    def masks(self, stack: Tensor, grid: Tensor) -> Tensors:
        return (self.mask_branch(self._mask_pooling.read(stack, grid)),)

    def stages(self) -> dict[str, Stage]:
        offsets = tuple(name for name, _ in self.named_modules() if name.startswith("fcn_head.tower"))
        return {
            "network": Stage(self, self.network, ("image",), self.output_names, offsets),
            "boxes": Stage(self, self.boxes, ("stack", "grid"), ("logits", "moves"), ("rcnn.",)),
            "masks": Stage(self, self.masks, ("stack", "grid"), ("patches",), ("mask_branch.mask_score",)),
        }

    def exercise(self, stages: Stages, first: Tensor, second: Tensor) -> None:
        """On fixed boxes, because an engine's proposals would differ a little from torch's."""
        stack, size = stages["network"](first)[0], (first.shape[1], first.shape[2])
        random = torch.Generator().manual_seed(0)
        parts = (
            ("boxes", self._box_pooling, self.config.proposals),
            ("masks", self._mask_pooling, self.config.detections),
        )
        for name, pooling, count in parts:
            corners = torch.rand(count, 2, 2, generator=random).sort(1).values * torch.tensor(size[::-1])
            stages[name](stack, _grids(pooling, [corners.flatten(1).to(stack.device)] * len(stack), size, stack))

    def step(self, stages: Stages, images: Tensor, memory: Tensors, lazy: bool) -> tuple[Tensors, Tensors]:
        size, batch = (images.shape[1], images.shape[2]), len(images)
        stack, objectness, deltas, semantic = stages["network"](images)
        proposals, are_real = zip(
            *(self._propose(*each, size) for each in zip(objectness, deltas, strict=True)), strict=True
        )
        judged = stages["boxes"](stack, _grids(self._box_pooling, list(proposals), size, stack))
        each_image = zip(proposals, are_real, *(each.float().chunk(batch) for each in judged), strict=True)
        scores, labels, boxes = map(torch.stack, zip(*(self._detect(size, *each) for each in each_image), strict=True))
        (patches,) = stages["masks"](stack, _grids(self._mask_pooling, list(boxes), size, stack))
        patches = of_class(patches, labels.flatten()).unflatten(0, (batch, -1))
        return (scores, labels, boxes, patches, semantic, objectness), ()

    def _propose(self, objectness: Tensor, deltas: Tensor, size: Size, fixed: bool = False) -> tuple[Tensor, Tensor]:
        levels = anchors(size, self.strides[0], self.config.anchor_scale, deltas.device)
        return propose(objectness, deltas, levels, size, self.config.proposals, fixed or deltas.device.type != "cpu")

    def _detect(self, size: Size, proposals: Tensor, are_real: Tensor, logits: Tensor, moves: Tensor) -> Tensors:
        """Exactly `detections` scores, labels and boxes."""
        count, scores = self.config.detections, logits.softmax(1)[:, 1:] * are_real[:, None]
        rule = self.config.suppression(count, logits.device.type != "cpu")
        scores, rows, labels = best_pairs(scores * (scores > self.config.candidate_score), rule)
        boxes = shift(
            to_priors(proposals[rows]), of_class(moves.unflatten(1, (-1, 4))[rows], labels), size, BOX_WEIGHTS
        )
        scores, kept = suppress(box_ious(boxes, labels), scores, rule)
        missing = 0, count - len(kept)
        return F.pad(scores, missing), F.pad(labels[kept], missing), F.pad(boxes[kept], (0, 0, *missing))

    def decode(self, outputs: Tensors, query: Query) -> Prediction:
        scores, rows = passing(outputs[0], outputs[1], query, 0)
        labels, boxes, patches = outputs[1][rows], relative(outputs[2][rows], query.size), outputs[3][rows].float()
        cells, semantic = mask_grid(query.size), outputs[4].float().permute(2, 0, 1)
        masks = paste_boxes(patches.sigmoid(), boxes, cells)
        chosen = choose_things(scores, labels, boxes, masks, self.config, query.fixed)
        owners, segments = segment(semantic, patches, boxes, labels, chosen, cells, self.config, query.fixed)
        return make_prediction(
            torch.cat((scores, segments.amax((1, 2)))),
            torch.cat((labels, owners)),
            F.pad(boxes, (0, 0, 0, len(owners))),
            torch.cat((masks, segments)),
            outputs[5].float() + semantic.mean(),
        )

    def losses(self, levels: Levels, lesson: Lesson) -> list[Sums]:
        return each_view(partial(self._view_losses, lesson), lesson.targets, self.heads(levels), lesson.together)

    def _view_losses(self, lesson: Lesson, targets: Targets, *outputs: Tensor) -> Sums:
        (stack, objectness, deltas, semantic), config, size = outputs, self.config, lesson.size
        stack, targets = stack[None].float(), targets.with_filler()
        proposals = self._propose(objectness.detach(), deltas.detach(), size, lesson.together)
        rois, owners, sample = sample_rois(*proposals, targets, config.trained_rois)
        labels, trained = targets.labels[owners], sample.is_real.sum().float()
        logits, moves = (each.float() for each in self.boxes(stack, _grids(self._box_pooling, [rois], size, stack)))
        classes = -logits.log_softmax(1).gather(1, ((labels + 1) * sample.is_positive)[:, None])[:, 0]
        goals = deltas_between(to_priors(rois), to_priors(targets.boxes[owners]), BOX_WEIGHTS)
        boxes = box_loss(of_class(moves.unflatten(1, (-1, 4)), labels), goals, sample.is_positive, 1)

        known, drawn = known_objects(targets, config.trained_masks), owners[: config.trained_masks]
        frames, is_drawn = torch.cat((rois[: len(drawn)], targets.boxes[known.rows])), sample.is_positive[: len(drawn)]
        (patches,) = self.masks(stack, _grids(self._mask_pooling, [frames], size, stack))
        patches = of_class(patches, targets.labels[torch.cat((drawn, known.rows))]).float()
        truth = crop_boxes(targets.masks[drawn, None] / 255, relative(frames[: len(drawn)], size), 2 * MASK_SIDE)
        masks = F.binary_cross_entropy_with_logits(patches[: len(drawn)], truth[:, 0].float(), reduction="none")
        priors = torch.cat(anchors(size, self.strides[0], config.anchor_scale, deltas.device))
        return {
            **rpn_losses(objectness, deltas, priors, targets, size),
            "classes": ((classes * sample.is_real).sum(), trained),
            "boxes": (boxes, trained),
            "masks": ((masks.mean((1, 2)) * is_drawn).sum(), is_drawn.sum().float()),
            **dense_losses(semantic.permute(2, 0, 1), patches[len(drawn) :], known, targets, size, config),
        }


def _grids(pooling: Pooling, boxes: list[Tensor], size: Size, like: Tensor) -> Tensor:
    return torch.stack([pooling.grid(each, size) for each in boxes]).to(like.dtype)
