"""DETR (Carion et al., 2020), for boxes of the COCO classes.

It runs on our ResNet, since transformers builds this checkpoint's only with timm and torchvision.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from instseg_ros.core.config import read_model_file
from instseg_ros.core.images import Image
from instseg_ros.models.checkpoint import read_checkpoint
from instseg_ros.models.hub import locate_weights
from instseg_ros.nn.backbones import BACKBONES
from instseg_ros.ops.nms import fast_nms

_WEIGHTS = "hf://facebook/detr-resnet-50/model.safetensors"
_RENAMED = {"backbone.conv_encoder.model.": "backbone."} | {
    f"backbone.layer{n + 1}": f"backbone.layers.{n}" for n in range(4)
}
_WIDTH, _HEADS, _LAYERS, _QUERIES, _CATEGORIES = 256, 8, 6, 100, 92
_SHORT_SIDE, _LONG_SIDE = 800, 1333
_MEAN, _STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
_SAME_OBJECT = 0.7  # box IoU


class Detection(NamedTuple):
    name: str
    score: float
    box: list[float]


def coco_classes() -> dict[str, int]:
    """Each name's category id."""
    fields = read_model_file("yolact_base")
    return dict(zip(fields["class_names"], fields["category_ids"], strict=True))


class _Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (nn.Linear(_WIDTH, _WIDTH) for _ in range(4))

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        projected = self.q_proj(queries), self.k_proj(keys), self.v_proj(values)
        mixed = F.scaled_dot_product_attention(*(each.unflatten(2, (_HEADS, -1)).transpose(1, 2) for each in projected))
        return self.out_proj(mixed.transpose(1, 2).flatten(2))


class _Layer(nn.Module):
    def __init__(self, reads_image: bool) -> None:
        super().__init__()
        self.self_attn, self.self_attn_layer_norm = _Attention(), nn.LayerNorm(_WIDTH)
        if reads_image:
            self.encoder_attn, self.encoder_attn_layer_norm = _Attention(), nn.LayerNorm(_WIDTH)
        self.fc1, self.fc2 = nn.Linear(_WIDTH, 8 * _WIDTH), nn.Linear(8 * _WIDTH, _WIDTH)
        self.final_layer_norm = nn.LayerNorm(_WIDTH)

    def forward(self, tokens: Tensor, positions: Tensor, *keys_and_values: Tensor) -> Tensor:
        tokens = self.self_attn_layer_norm(tokens + self.self_attn(tokens + positions, tokens + positions, tokens))
        if keys_and_values:
            tokens = self.encoder_attn_layer_norm(tokens + self.encoder_attn(tokens + positions, *keys_and_values))
        return self.final_layer_norm(tokens + self.fc2(self.fc1(tokens).relu()))


class Detr(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        with torch.device("meta"):
            self.backbone = BACKBONES["resnet50"]()
            self.input_projection = nn.Conv2d(self.backbone.channels[2], _WIDTH, 1)
            self.encoder = nn.ModuleList(_Layer(reads_image=False) for _ in range(_LAYERS))
            self.decoder = nn.ModuleList(_Layer(reads_image=True) for _ in range(_LAYERS))
            self.layernorm = nn.LayerNorm(_WIDTH)
            self.query_position_embeddings = nn.Embedding(_QUERIES, _WIDTH)
            self.class_labels_classifier = nn.Linear(_WIDTH, _CATEGORIES)
            self.bbox_predictor = nn.ModuleList(nn.Linear(_WIDTH, outputs) for outputs in (_WIDTH, _WIDTH, 4))
        tensors = read_checkpoint(locate_weights(_WEIGHTS))[0]
        self.load_state_dict({_our_name(name): tensor for name, tensor in tensors.items()}, assign=True)
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.eval().requires_grad_(False).to(self.device)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """From [N, 3, H, W] RGB, 0 to 255, to each query's probabilities by category id, and its relative box."""
        mean, spread = (torch.tensor(each, device=self.device)[:, None, None] for each in (_MEAN, _STD))
        pixels = (images.to(self.device) - mean) / spread
        features = self.input_projection(self.backbone.deep(self.backbone.shallow(pixels))[1])
        tokens, positions = features.flatten(2).mT, _positions(*features.shape[2:]).to(features)
        for layer in self.encoder:
            tokens = layer(tokens, positions)
        queries = self.query_position_embeddings.weight.expand(len(images), -1, -1)
        objects = torch.zeros_like(queries)
        for layer in self.decoder:
            objects = layer(objects, queries, tokens + positions, tokens)
        objects, (first, second, last) = self.layernorm(objects), self.bbox_predictor
        with torch.autocast(self.device.type, enabled=False):  # half precision would move a box by pixels
            centres, sizes = last(second(first(objects.float()).relu()).relu()).sigmoid().chunk(2, 2)
        boxes = torch.cat((centres - sizes / 2, centres + sizes / 2), 2).clamp(0, 1)
        return self.class_labels_classifier(objects).float().softmax(2).cpu(), boxes.cpu()

    def detect(self, bgr: Image, classes: dict[str, int], score_threshold: float) -> Iterator[Detection]:
        """Best first."""
        height, width = bgr.shape[:2]
        scale = min(_SHORT_SIDE / min(height, width), _LONG_SIDE / max(height, width))
        size = max(round(width * scale), 1), max(round(height * scale), 1)
        resized = cv2.resize(bgr, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
        probabilities, boxes = self(torch.from_numpy(resized).flip(2)[None].permute(0, 3, 1, 2))
        return detections(probabilities[0], boxes[0] * torch.tensor((width, height) * 2), classes, score_threshold)


def detections(probabilities: Tensor, boxes: Tensor, classes: dict[str, int], threshold: float) -> Iterator[Detection]:
    """From one image's queries."""
    # A query is one object, of its likeliest class. DETR sometimes spends two queries on one object.
    scores = (probabilities * (probabilities == probabilities[:, :-1].amax(1, keepdim=True)))[:, list(classes.values())]
    present = (scores.amax(0) > threshold).nonzero()[:, 0].tolist() or [0]
    kept = fast_nms(boxes, scores[:, present].T, _SAME_OBJECT, _QUERIES, _QUERIES)
    for score, label, row in zip(*(each.tolist() for each in kept), strict=True):
        if score > threshold:
            yield Detection(list(classes)[present[label]], score, boxes[row].tolist())


def _our_name(published: str) -> str:
    name = published.removeprefix("model.").replace("decoder.layernorm", "layernorm").replace(".layers.", ".")
    for theirs, ours in _RENAMED.items():
        name = name.replace(theirs, ours)
    return name


def _positions(rows: int, columns: int) -> Tensor:
    """[1, cells, width]: sines and cosines of each cell's row, and then of its column."""
    periods = 10_000 ** (torch.arange(_WIDTH // 4) * 4 / _WIDTH)
    ys, xs = (torch.arange(1, cells + 1) * 2 * math.pi / cells for cells in (rows, columns))
    angles = torch.cartesian_prod(ys, xs)[..., None] / periods
    return torch.stack((angles.sin(), angles.cos()), -1).flatten(1)[None]
