"""YOLACT (Bolya et al., 2019) and YolactEdge (Liu et al., 2021)."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Literal

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from instseg_ros.core.config import ModelConfig, StrictModel
from instseg_ros.models.base import Memory, Model, Prediction
from instseg_ros.nn.backbones import BACKBONES, BackboneName
from instseg_ros.nn.flow import Features, MatchingPropagator, Propagator
from instseg_ros.nn.fpn import FeaturePyramid, merge
from instseg_ros.nn.stage import Stage, StageCall
from instseg_ros.nn.yolact_heads import PredictionHead, protonet
from instseg_ros.ops.boxes import decode_boxes, grid_priors
from instseg_ros.ops.masks import combine_prototypes
from instseg_ros.ops.nms import fast_nms

_HEAD_OUTPUTS = ("prototypes", "offsets", "logits", "coefficients")
_FLOAT_LAYERS = ("propagator.embed", "propagator.flow_net.upflow3", "propagator.flow_net.pred2.conv", "propagator.flow_net.pred3.conv")

_PUBLISHED_NAMES = {
    r"fpn_phase_[12]\.": "fpn.",
    r"flow_net_pre_convs\.convs\.0\.": "propagator.reduce.",
    r"flow_net\.": "propagator.flow_net.",
    r"spa\.": "propagator.",
}
# Training-only layers, leftovers, and layers that no output depends on.
_PUBLISHED_UNUSED = re.compile(
    r"semantic_seg_conv\.|fpn(_phase_2)?\.downsample_layers\.2\.|backbone\.layer\d|backbone\.layers\.[78]\."
    r"|flow_net\.(pred1|upfeat2|upflow2)\."
)


class FlowConfig(StrictModel):
    kind: Literal["published", "matching"] = "published"
    warp_limit: PositiveFloat = 0.5


class YolactConfig(ModelConfig):
    backbone: BackboneName
    channels: int = Field(256, ge=8, le=1024)
    prototypes: int = Field(32, ge=1, le=256)
    prior_scales: tuple[PositiveFloat, ...] = Field((24, 48, 96, 192, 384), min_length=5, max_length=5)
    prior_ratios: tuple[PositiveFloat, ...] = Field((1, 0.5, 2), min_length=1)
    candidate_score: float = Field(0.05, ge=0, le=1)  # a prior's best class must beat this
    nms_iou: float = Field(0.5, gt=0, le=1)
    nms_per_class: int = Field(200, ge=1, le=1000)
    crop_padding: float = Field(1, ge=0)  # prototype cells that a mask may reach past its box
    flow: FlowConfig | None = None


class Yolact(Model):
    config_class = YolactConfig
    config: YolactConfig

    def __init__(self, config: YolactConfig) -> None:
        super().__init__(config)
        self.backbone = BACKBONES[config.backbone]()
        self.fpn = FeaturePyramid(self.backbone.channels, config.channels)
        self.proto_net = protonet(config.channels, config.prototypes)
        head = PredictionHead(config.channels, len(config.prior_ratios), len(config.class_names), config.prototypes)
        self.prediction_layers = nn.ModuleList([head])
        if config.flow:
            self.propagator = (MatchingPropagator if config.flow.kind == "matching" else Propagator)(config.channels)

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

    def stages(self) -> dict[str, Stage]:
        if not self.config.flow:
            return {"keyframe": Stage(self, self.keyframe, ("image",), _HEAD_OUTPUTS)}
        memory = *self.propagator.described, "key4", "key5"
        return {
            "keyframe": Stage(self, self.keyframe, ("image",), (*_HEAD_OUTPUTS, *memory)),
            "propagate": Stage(self, self.propagate, ("image", *memory), (*_HEAD_OUTPUTS, "mismatch"), _FLOAT_LAYERS),
        }

    def keyframe(self, image: Tensor) -> tuple[Tensor, ...]:
        lateral3, merged4, merged5 = self.full_trunk(image)
        outputs = self.heads(Features(merge(lateral3, merged4), merged4, merged5))
        return (*outputs, *self.propagator.describe(lateral3), merged4, merged5) if self.config.flow else outputs

    def propagate(self, image: Tensor, *memory: Tensor) -> tuple[Tensor, ...]:
        features, mismatch = self.propagator(self.fpn.lateral(3, self._c3(image)), *memory)
        return *self.heads(features), mismatch

    def full_trunk(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """C3's lateral, and the merged features of levels 4 and 5."""
        c3 = self._c3(image)
        c4, c5 = self.backbone.deep(c3)
        merged5 = self.fpn.lateral(5, c5)
        return self.fpn.lateral(3, c3), merge(self.fpn.lateral(4, c4), merged5), merged5

    def _c3(self, image: Tensor) -> Tensor:
        mean, std = _normalisation(self.config, image.device, image.dtype)
        return self.backbone.shallow((image.permute(0, 3, 1, 2) - mean) / std)

    def heads(self, features: Features) -> tuple[Tensor, ...]:
        p3 = self.fpn.smooth(3, features.merged3)
        levels = [p3, *self.fpn.coarse_levels(features.merged4, features.merged5)]
        return self.proto_net(p3).permute(0, 2, 3, 1), *self.prediction_layers[0](levels)

    def step(
        self, stages: Mapping[str, StageCall], image: Tensor, memory: Memory, min_scores: Tensor, limit: int
    ) -> Prediction:
        outputs = stages["propagate"](image, *memory) if memory else stages["keyframe"](image)
        prototypes, offsets, logits, coefficients = (output[0].float() for output in outputs[:4])
        checksum = sum((output.sum() for output in (offsets, logits, coefficients)), prototypes.sum())
        priors = priors_for(self.config, *image.shape[1:3], image.device)
        scores, labels, boxes, rows = self.detect(offsets, logits, priors, min_scores, limit, prune=image.is_cpu)
        masks = combine_prototypes(prototypes, coefficients[rows].tanh(), boxes, self.config.crop_padding)
        if memory:
            return Prediction(scores, labels, boxes, masks, checksum, outputs[4].float().mean(), ())
        return Prediction(scores, labels, boxes, masks, checksum, checksum.new_zeros(()), outputs[4:])

    def detect(
        self, offsets: Tensor, logits: Tensor, priors: Tensor, min_scores: Tensor, limit: int, prune: bool
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Scores, labels, boxes and prior rows.

        Pruning skips priors and classes that cannot give a result. It changes no result, but makes shapes
        depend on the image, which a CUDA graph cannot hold.
        """
        rows, classes = (torch.arange(count, device=logits.device) for count in (len(logits), len(min_scores)))
        if prune:
            # A class's probability is at most the sigmoid of its lead over the background.
            lead = logits[:, 1:].amax(1) - logits[:, 0]
            rows = rows[lead.sigmoid() >= min_scores.min().clamp(min=self.config.candidate_score)]
            offsets, logits, priors = offsets[rows], logits[rows], priors[rows]
        scores = logits.softmax(1)[:, 1:]
        scores = scores * ((scores > min_scores) & (scores.amax(1, keepdim=True) > self.config.candidate_score))
        if prune:
            classes = classes[scores.any(0)]
            scores = scores[:, classes]
        boxes = decode_boxes(offsets, priors)
        best, labels, kept = fast_nms(boxes, scores.T, self.config.nms_iou, self.config.nms_per_class, limit)
        if prune:
            best, labels, kept = (column[best > 0] for column in (best, labels, kept))
        return best, classes[labels], boxes[kept], rows[kept]


@cache
def priors_for(config: YolactConfig, height: int, width: int, device: torch.device) -> Tensor:
    levels = []
    for level, scale in enumerate(config.prior_scales, 3):
        # Priors are square whatever their ratio, as they were when the published weights were trained.
        sides = scale * torch.tensor(config.prior_ratios).sqrt()
        sizes = torch.stack((sides / width, sides / height), 1)
        levels.append(grid_priors(-(-height >> level), -(-width >> level), sizes))
    return torch.cat(levels).to(device)


@cache
def _normalisation(config: YolactConfig, device: torch.device, dtype: torch.dtype) -> tuple[Tensor, ...]:
    """Cached, because a CUDA graph cannot copy constants from the host."""
    return tuple(torch.tensor(rgb, dtype=dtype, device=device).view(1, 3, 1, 1) for rgb in (config.pixel_mean, config.pixel_std))


MODEL = Yolact
