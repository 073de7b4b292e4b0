"""RF-DETR-Seg: a box, class logits and a whole-image mask for each query."""

import logging
from collections.abc import Mapping
from functools import cache
from typing import cast

import torch
from onnx import ModelProto
from pydantic import BaseModel, NonNegativeInt, model_validator
from torch import Tensor

from instseg_ros.core.config import ModelConfig
from instseg_ros.core.framing import Size
from instseg_ros.models.base import Prediction, Query, Tensors, make_prediction
from instseg_ros.ops.nms import Suppression, best_pairs

from .classes import HOW_TO_NAME, coco_classes, numbered_classes
from .graph import Dimensions
from .model import Fields, ImportedModel, corners, soft_masks

_log = logging.getLogger(__name__)
_METADATA_KEY = "rfdetr_inference"
_HOW_TO_PLACE = "name them all, or give each name's logit as class_slots"
_COCO_SLOTS = 91  # the published models have a logit for each category id from 0 to 90


class RfDetrConfig(ModelConfig):
    class_slots: tuple[NonNegativeInt, ...]  # each class's place among the logits

    @model_validator(mode="after")
    def _check_slots(self) -> "RfDetrConfig":
        if len(self.class_slots) != len(self.class_names):
            raise ValueError("class_slots and class_names differ in length")
        return self


class _Metadata(BaseModel):
    """What we use of the description that newer exports carry."""

    class_id_to_name: dict[NonNegativeInt, str] = {}
    means: tuple[float, float, float] = (0.485, 0.456, 0.406)
    stds: tuple[float, float, float] = (0.229, 0.224, 0.225)


class RfDetrSeg(ImportedModel):
    config_class = RfDetrConfig
    config: RfDetrConfig
    doubtful_precisions = ("bf16",)  # on seeded weights, masks kept only 0.74 IoU
    expected = "RF-DETR-Seg's dets [1, Q, 4], labels [1, Q, classes] and masks [1, Q, h, w]"

    def __init__(self, config: RfDetrConfig, file: ModelProto, size: Size, outputs: Mapping[str, Dimensions]) -> None:
        super().__init__(config, file, size, outputs)
        if max(config.class_slots) >= (slots := cast(int, outputs["labels"][2])):
            raise ValueError(
                f"it has logits for {slots} classes, but the class names need {max(config.class_slots) + 1}"
            )

    @staticmethod
    def recognise(outputs: Mapping[str, Dimensions], size: Size) -> tuple[str, ...]:
        # Early versions left the masks unnamed.
        masks = next((name for name, shape in outputs.items() if len(shape) == 4), "")
        match outputs.get("dets"), outputs.get("labels"), outputs.get(masks):
            case (1, int(boxes), 4), (1, int(logits), int()), (1, int(count), int(), int()) if boxes == logits == count:
                return "dets", "labels", masks
        return ()

    @staticmethod
    def describe(metadata: Mapping[str, str], shapes: list[Dimensions], given: Fields) -> Fields:
        stored, slots = _Metadata.model_validate_json(metadata.get(_METADATA_KEY, "{}")), cast(int, shapes[1][2])
        classes = stored.class_id_to_name or (coco_classes() if slots == _COCO_SLOTS else {})
        if isinstance(names := given.get("class_names"), list):
            if len(names) != len(classes):  # otherwise they rename those
                classes = dict(enumerate(names))
                if len(names) < slots - 1 and "class_slots" not in given:  # the last logit is no class
                    raise ValueError(f"it has {slots - 1} classes, but class_names has {len(names)}; {_HOW_TO_PLACE}")
        elif not classes:
            classes = dict(enumerate(numbered_classes(slots)))
        elif not stored.class_id_to_name:
            _log.warning("the ONNX file has no class names, but the layout of COCO's; for others, %s", HOW_TO_NAME)
        return {
            "family": "rf_detr_seg",
            "class_names": list(classes.values()),
            "class_slots": list(classes),
            "pixel_mean": [255 * each for each in stored.means],
            "pixel_std": [255 * each for each in stored.stds],
        } | given

    def comparable(self, *outputs: Tensor) -> dict[str, Tensor]:
        """Queries are ranked inside the graph and rounding changes their order, so none of these depends on it."""
        boxes, logits, masks = (output.float() for output in outputs)
        return {"dets": boxes.sort(1).values, "labels": logits.view(-1, 1).sort(0).values, "masks": masks.mean(1)}

    def decode(self, outputs: Tensors, query: Query) -> Prediction:
        """The best pairs of query and class. A DETR needs no suppression."""
        boxes, logits, masks = outputs
        logits = logits.float()
        scores = logits[:, _indices(self.config.class_slots, logits.device)].sigmoid()
        rule = Suppression("hard", 1, query.limit, query.limit, query.fixed)
        scores, rows, labels = best_pairs(scores * (scores > query.min_scores), rule)
        return make_prediction(scores, labels, corners(boxes[rows].float()), soft_masks(masks[rows].float()), logits)


@cache
def _indices(slots: tuple[int, ...], device: torch.device) -> Tensor:
    """Cached, because a CUDA graph cannot copy constants from the host."""
    return torch.tensor(slots, device=device)
