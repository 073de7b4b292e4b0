"""YOLACT (Bolya et al., 2019), YOLACT++ (2020) and YolactEdge (Liu et al., 2021)."""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator
from torch import Tensor, nn

from instseg_ros.core.config import ModelConfig, StrictModel
from instseg_ros.models.base import Model, Prediction, Query, Stages, Tensors
from instseg_ros.nn.backbones import BACKBONES, BackboneName, ResNet
from instseg_ros.nn.flow import Features, MatchingPropagator, Propagator
from instseg_ros.nn.fpn import FeaturePyramid, merge
from instseg_ros.nn.stage import Stage, on_device
from instseg_ros.nn.yolact_heads import MIN_SCORED_INPUT, PROTONET_REACH, PredictionHead, mask_scorer, protonet
from instseg_ros.ops.anchoring import ANCHORS, MAX_CHANGE, anchored_scores, make_anchors
from instseg_ros.ops.boxes import decode_boxes, grid_priors
from instseg_ros.ops.masks import combine_prototypes, level_grid
from instseg_ros.ops.nms import NmsMethod, Suppression, best_first, fast_nms, select_boxes, vote
from instseg_ros.ops.regions import apply_near_boxes
from instseg_ros.ops.warp import resize

_CANDIDATES = 1000  # over all classes, for any NMS but the fast one
_HEAD_OUTPUTS = ("p3", "offsets", "logits", "coefficients")
_FLOAT_LAYERS = (
    "propagator.embed",
    "propagator.flow_net.upflow3",
    "propagator.flow_net.pred2.conv",
    "propagator.flow_net.pred3.conv",
)

_PUBLISHED_NAMES = {
    r"fpn_phase_[12]\.": "fpn.",
    r"flow_net_pre_convs\.convs\.0\.": "propagator.reduce.",
    r"flow_net\.": "propagator.flow_net.",
    r"maskiou_net\.maskiou_net\.": "mask_scorer.",
    r"spa\.": "propagator.",
}
# Training-only layers, leftovers, and layers that no output depends on.
_PUBLISHED_UNUSED = re.compile(
    r"semantic_seg_conv\.|fpn(_phase_2)?\.downsample_layers\.2\.|backbone\.layer\d|backbone\.layers\.[78]\."
    r"|flow_net\.(pred1|upfeat2|upflow2)\."
)


class FlowConfig(StrictModel):
    kind: Literal["published", "matching"] = "published"
    warp_limit: PositiveFloat = 0.3
    width: int = Field(64, ge=8, le=256)  # of FeatFlowNet's first layers


class YolactConfig(ModelConfig):
    backbone: BackboneName
    channels: int = Field(256, ge=8, le=1024)
    prototypes: int = Field(32, ge=1, le=256)
    prior_scales: tuple[PositiveFloat, ...] = Field((24, 48, 96, 192, 384), min_length=5, max_length=5)
    prior_ratios: tuple[PositiveFloat, ...] = Field((1, 0.5, 2), min_length=1)
    prior_octaves: int = Field(1, ge=1, le=4)  # scales between one level's and the next's
    square_priors: bool = True  # whatever their ratio, as they were when the first published weights were trained
    deformable: tuple[NonNegativeInt, ...] = Field((0, 0, 0, 0), min_length=4, max_length=4)  # see `ResNet.deform`
    rescoring: bool = False
    candidate_score: float = Field(0.05, ge=0, le=1)  # a prior's best class must beat this
    nms: NmsMethod = "fast"
    nms_iou: float = Field(0.5, gt=0, le=1)
    nms_per_class: int = Field(200, ge=1, le=1000)
    crop_padding: float = Field(1, ge=0)  # prototype cells that a mask may reach past its box
    voting: bool = False  # a survivor of NMS takes the mean box and mask coefficients of those that overlap it
    flow: FlowConfig | None = None

    @model_validator(mode="after")
    def _check_parts(self) -> "YolactConfig":
        if any(self.deformable) and not self.backbone.startswith("resnet"):
            raise ValueError("only a ResNet can be deformable")
        if self.rescoring and min(self.input_size, self.short_side or self.input_size) < MIN_SCORED_INPUT:
            raise ValueError(f"rescoring needs an input of {MIN_SCORED_INPUT} pixels or more")
        return self

    @property
    def priors_per_cell(self) -> int:
        return len(self.prior_ratios) * self.prior_octaves


class Yolact(Model):
    config_class = YolactConfig
    config: YolactConfig

    def __init__(self, config: YolactConfig) -> None:
        super().__init__(config)
        self.backbone = BACKBONES[config.backbone]()
        if isinstance(self.backbone, ResNet):
            self.backbone.deform(config.deformable)
        self.fpn = FeaturePyramid(self.backbone.channels, config.channels)
        self.proto_net = protonet(config.channels, config.prototypes)
        head = PredictionHead(config.channels, config.priors_per_cell, len(config.class_names), config.prototypes)
        self.prediction_layers = nn.ModuleList([head])
        if config.rescoring:
            self.mask_scorer = mask_scorer(len(config.class_names))
        if config.flow:
            kind = MatchingPropagator if config.flow.kind == "matching" else Propagator
            self.propagator = kind(config.channels, config.flow.width)

    @classmethod
    def adopt_published(cls, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        def rename(name: str) -> str:
            for published, ours in _PUBLISHED_NAMES.items():
                name = re.sub(f"^{published}", ours, name)
            return name

        return {rename(name): tensor for name, tensor in tensors.items() if not _PUBLISHED_UNUSED.match(name)}

    @property
    def warp_limit(self) -> float | None:
        return self.config.flow.warp_limit if self.config.flow else None

    @property
    def _memory_names(self) -> tuple[str, ...]:
        """What the keyframe stage hands to the propagate stage."""
        return (*self.propagator.described, "key4", "key5") if self.config.flow else ()

    def stages(self) -> dict[str, Stage]:
        memory = self._memory_names
        stages = {
            "keyframe": Stage(self, self.keyframe, ("image",), (*_HEAD_OUTPUTS, *memory)),
            "prototypes": Stage(self, self.prototypes, ("p3",), ("prototypes",), takes_crops=True),
        }
        if memory:
            outputs = *_HEAD_OUTPUTS, "mismatch", "shift"
            stages["propagate"] = Stage(self, self.propagate, ("image", *memory), outputs, _FLOAT_LAYERS)
        return stages

    def keyframe(self, image: Tensor) -> Tensors:
        lateral3, merged4, merged5 = self.full_trunk(image)
        outputs = self._heads(Features(merge(lateral3, merged4), merged4, merged5))
        return (*outputs, *self.propagator.describe(lateral3), merged4, merged5) if self.config.flow else outputs

    def propagate(self, image: Tensor, *memory: Tensor) -> Tensors:
        features, *motion = self.propagator(self.fpn.lateral(3, self._c3(image)), *memory)
        return *self._heads(features), *motion

    def prototypes(self, p3: Tensor) -> Tensors:
        return (self.proto_net(p3.permute(0, 3, 1, 2)).permute(0, 2, 3, 1),)

    def full_trunk(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """C3's lateral, and the merged features of levels 4 and 5."""
        return self.laterals(*self.backbone_levels(image))

    def backbone_levels(self, image: Tensor) -> Tensors:
        c3 = self._c3(image)
        return c3, *self.backbone.deep(c3)

    def laterals(self, c3: Tensor, c4: Tensor, c5: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        merged5 = self.fpn.lateral(5, c5)
        return self.fpn.lateral(3, c3), merge(self.fpn.lateral(4, c4), merged5), merged5

    def _c3(self, image: Tensor) -> Tensor:
        return self.backbone.shallow(self.normalise(image))

    def _heads(self, features: Features) -> Tensors:
        levels = self.fpn.levels(*features)
        return levels[0].permute(0, 2, 3, 1), *self.prediction_layers[0](levels)

    def step(self, stages: Stages, images: Tensor, memory: Tensors, lazy: bool) -> tuple[Tensors, Tensors]:
        if memory:
            count = len(self._memory_names)
            p3, *rest = *stages["propagate"](images, *memory[:count]), *memory[count:]
        else:
            p3, *rest = stages["keyframe"](images)
        outputs = p3 if lazy else stages["prototypes"](p3)[0], *rest
        return (outputs, ()) if memory else (outputs[: len(_HEAD_OUTPUTS)], outputs[len(_HEAD_OUTPUTS) :])

    def decode(self, outputs: Tensors, query: Query) -> Prediction:
        source, offsets, logits, coefficients, *propagated = (output.float() for output in outputs)
        # A class's probability is at most the sigmoid of its lead over the background.
        lead = logits[:, 1:].amax(1) - logits[:, 0]
        priors = priors_for(self.config, *query.size, logits.device)
        detect = partial(self._detect, offsets, logits, coefficients, lead, priors)
        if self.config.flow and self.config.flow.kind == "matching":
            (scores, labels, boxes, weights), memory = _detect_steadily(detect, query, *propagated[1:])
        else:
            (scores, labels, boxes, weights), memory = detect(query), ()
        prototypes = self._prototypes_under(boxes, source, query.lazy_stages) if query.lazy_stages else source
        masks = combine_prototypes(prototypes, weights, boxes, self.config.crop_padding)
        if self.config.rescoring:
            ious = on_device(self.mask_scorer, masks.device)(masks[:, None])
            scores = scores * ious.gather(1, labels[:, None])[:, 0].clamp(max=1)
        scores = scores * (scores > query.min_scores[labels])
        checksum = (lead.sum() + offsets.sum() + masks.sum()) / (lead.amax() - lead.amin())
        errors = _warp_errors(propagated[0], masks, scores) if propagated else checksum.new_zeros(2)
        return Prediction(scores, labels, boxes, masks, checksum, errors, memory)

    def _prototypes_under(self, boxes: Tensor, p3: Tensor, stages: Stages) -> Tensor:
        """The protonet is a third of the network, and masks read it only inside their boxes."""
        blank, margin = p3.new_zeros(2 * len(p3), 2 * p3.shape[1], self.config.prototypes), self.config.crop_padding + 1
        return apply_near_boxes(lambda crop: stages["prototypes"](crop)[0], p3, boxes, PROTONET_REACH, margin, blank)

    def _detect(
        self, offsets: Tensor, logits: Tensor, coefficients: Tensor, lead: Tensor, priors: Tensor, query: Query
    ) -> Tensors:
        """Scores, labels, boxes and prototype weights. Pruning skips only what cannot change a result."""
        min_scores, prune = query.min_scores, not query.fixed
        classes = torch.arange(len(min_scores), device=logits.device)
        if prune:
            # Voters need not pass the threshold, so that it does not change a mask.
            floor = self.config.candidate_score
            rows = (lead.sigmoid() >= (floor if self.config.voting else min_scores.min().clamp(min=floor))).nonzero()[
                :, 0
            ]
            offsets, logits, coefficients, priors = offsets[rows], logits[rows], coefficients[rows], priors[rows]
        support = logits.softmax(1)[:, 1:]
        support = support * (support.amax(1, keepdim=True) > self.config.candidate_score)
        scores = support * (support > min_scores)
        per_class = self.config.nms_per_class
        if prune:
            counts = scores.count_nonzero(0)
            classes, scores, per_class = classes[counts > 0], scores[:, counts > 0], min(per_class, int(counts.max()))
        boxes = decode_boxes(offsets, priors)
        if self.config.nms == "fast":
            best, labels, kept = fast_nms(boxes, scores.T, self.config.nms_iou, per_class, query.limit)
        else:
            rule = Suppression(self.config.nms, self.config.nms_iou, _CANDIDATES, query.limit, query.fixed)
            best, labels, kept = select_boxes(boxes, scores, rule)
        if prune:
            best, labels, kept = (column[best > 0] for column in (best, labels, kept))
        labels = classes[labels]
        if not self.config.voting:
            return best, labels, boxes[kept], coefficients[kept].tanh()
        shares = vote(boxes[kept], boxes, support.T[labels], self.config.nms_iou)
        return best, labels, shares @ boxes, shares @ coefficients.tanh()


def _detect_steadily(
    detect: Callable[[Query], Tensors], query: Query, shift: Tensor | None = None, anchors: Tensor | None = None
) -> tuple[Tensors, Tensors]:
    """Detect with scores anchored to the keyframe's. Return the detections and, on a keyframe, its anchors."""
    wanted = query.min_scores
    could_pass = torch.where(wanted < 1, wanted / MAX_CHANGE, wanted)
    scores, labels, boxes, weights = detect(query._replace(min_scores=could_pass, limit=max(query.limit, ANCHORS)))
    if shift is None or anchors is None:
        memory: Tensors = (make_anchors(scores, labels, boxes),)
    else:
        scores, memory = anchored_scores(scores, labels, boxes, shift, anchors), ()
    scores, order = best_first(scores * (scores > wanted[labels]), query.limit, query.fixed)
    return (scores, labels[order], boxes[order], weights[order]), memory


def _warp_errors(mismatch: Tensor, masks: Tensor, scores: Tensor) -> Tensor:
    """Over the frame, and under the masks. Only the second foretells lost accuracy, since backgrounds churn."""
    overall, pixels = mismatch.mean(), masks.flatten(1)
    each = pixels @ resize(mismatch[None], masks.shape[1:]).flatten() / (pixels.sum(1) + 1e-3)
    return torch.stack((overall, ((each * scores).sum() + 0.01 * overall) / (scores.sum() + 0.01)))


@cache
def priors_for(config: YolactConfig, height: int, width: int, device: torch.device) -> Tensor:
    levels = []
    for level, scale in enumerate(config.prior_scales, 3):
        octaves = scale * 2 ** (torch.arange(config.prior_octaves)[:, None] / config.prior_octaves)
        roots = torch.tensor(config.prior_ratios).sqrt()
        widths, heights = octaves * roots, octaves * roots if config.square_priors else octaves / roots
        sizes = torch.stack((widths / width, heights / height), 2).flatten(0, 1)
        levels.append(grid_priors(*level_grid((height, width), level), sizes))
    return torch.cat(levels).to(device)


MODEL = Yolact
