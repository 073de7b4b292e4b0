"""YOLO-seg (v8, 11 and 26): boxes with mask coefficients, and the prototypes that those weigh."""

import ast
import logging
from collections.abc import Mapping
from functools import cached_property, partial
from typing import cast

import torch
from onnx import ModelProto
from pydantic import Field
from torch import Tensor

from instseg_ros.backends.onnx_stage import OnnxStage, output_shapes
from instseg_ros.core.config import ModelConfig
from instseg_ros.core.framing import Framing, Size, fit_within
from instseg_ros.core.instances import Instances
from instseg_ros.models.base import Prediction, Query, Stages, Tensors, make_prediction
from instseg_ros.models.finishing import FinishingModel
from instseg_ros.nn.stage import Stage
from instseg_ros.ops.boxes import relative
from instseg_ros.ops.nms import Suppression, best_pairs, select_boxes
from instseg_ros.ops.regions import apply_near_boxes

from .classes import HOW_TO_NAME, numbered_classes
from .cutting import MARGIN, cut_at_boxes, cut_near_boxes
from .graph import Dimensions, dimensions, inputs, with_size
from .model import Fields, ImportedModel, corners, soft_masks
from .protonet import FEATURES, PROTOTYPES, find_protonet
from .trimming import anchor_counts, trim

_log = logging.getLogger(__name__)
STRIDE = 32
_PADDING = 114, 114, 114
_CAMERA_ASPECTS = 9 / 16, 3 / 4, 1
_CANDIDATES = 2000
_ROW_START = 6  # in an end-to-end row: corners, score and class, before the coefficients


class YoloConfig(ModelConfig):
    nms_iou: float = Field(0.7, gt=0, le=1)
    trim_padding: bool = True  # run on no more of the file's input than a frame needs


class YoloSeg(ImportedModel, FinishingModel):
    config_class = YoloConfig
    config: YoloConfig
    expected = (
        "YOLO-seg's detections [1, 4 + classes + K, anchors] or [1, N, 6 + K], with prototypes [1, K, H / 4, W / 4]"
    )

    def __init__(self, config: YoloConfig, file: ModelProto, size: Size, outputs: Mapping[str, Dimensions]) -> None:
        super().__init__(config, file, size, outputs)
        classes = _class_count(*outputs.values())
        if classes not in (None, len(config.class_names)):
            raise ValueError(f"it has {classes} classes, but class_names has {len(config.class_names)}")
        self._is_end_to_end = classes is None
        self._protonet = find_protonet(file, list(outputs)[1])

    @staticmethod
    def recognise(outputs: Mapping[str, Dimensions], size: Size) -> tuple[str, ...]:
        names, anchors = tuple(sorted(outputs, key=lambda name: len(outputs[name]))), anchor_counts(size)
        match [outputs[name] for name in names]:
            case [(1, int(rows), int(columns)), (1, int(count), int(), int())]:
                # YOLOv5's rows can be as long as end-to-end ones, but it has three for each anchor.
                is_end_to_end = columns == _ROW_START + count and rows <= max(anchors) and rows != 3 * anchors[0]
                return names if is_end_to_end or (columns in anchors and rows > 4 + count) else ()
        return ()

    @staticmethod
    def describe(metadata: Mapping[str, str], shapes: list[Dimensions], given: Fields) -> Fields:
        if "class_names" in given:
            names = given["class_names"]
        elif "names" in metadata:
            names = _read_names(metadata["names"])
        elif classes := _class_count(*shapes):
            names = numbered_classes(classes)
        else:
            raise ValueError(f"it says nothing of its classes; {HOW_TO_NAME}")
        scaling = {"letterbox": True, "pixel_mean": (0, 0, 0), "pixel_std": (255, 255, 255)}
        return {"family": "yolo_seg", "class_names": names} | scaling | given

    def input_shape(self, frame: Size, exact: bool) -> Size:
        if not self._trims:
            return self.size
        needed = fit_within(frame, self.size)
        if not exact:  # so that a folder of photos needs few engines
            needed = _at_camera_aspect(needed[0], self.size[0]), _at_camera_aspect(needed[1], self.size[1])
        return _whole_cells(needed[0]), _whole_cells(needed[1])

    def framing(self, frame: Size, size: Size) -> Framing:
        height, width = fit_within(frame, size, self.size)
        return Framing(size, (height, width), ((size[0] - height) // 2, (size[1] - width) // 2), _PADDING)

    def sized(self, size: Size) -> ModelProto:
        model = with_size(self.file, size)
        if size != self.size and all(dimensions(inputs(self.file)[0])[2:]):
            trim(model, self.size, size)
        if self._protonet:
            self._protonet.detach(model)
        return model

    def stages(self) -> dict[str, Stage]:
        if not self._protonet:
            return super().stages()
        graph = partial(self._protonet.graph, self.file)
        return super().stages() | {"prototypes": OnnxStage(self, graph, FEATURES, (PROTOTYPES,), takes_crops=True)}

    def step_one(self, stages: Stages, image: Tensor, lazy: bool) -> Tensors:
        """The table and, with channels last, the prototypes or the features that `decode` will make them from."""
        table, planes = stages["network"](image)
        if not self._protonet:
            return table, planes.permute(0, 2, 3, 1)
        return table, planes if lazy else stages["prototypes"](planes)[0]

    @cached_property
    def _trims(self) -> bool:
        if not self.config.trim_padding:
            return False
        try:
            output_shapes(self.sized((self.size[0] - STRIDE, self.size[1] - STRIDE)))
        except ValueError:
            _log.info("this graph works only at %dx%d, so frames are padded to that", *self.size[::-1])
            return False
        return True

    def comparable(self, *outputs: Tensor) -> dict[str, Tensor]:
        table, planes = outputs
        if self._is_end_to_end:  # rounding changes the rows' order
            return {"detections": table.sort(1).values, "planes": planes}
        # Scores are too near 0 to be judged alone, and pixels would drown them.
        return {"boxes": table[:, :4].mT, "scores and coefficients": table[:, 4:].mT, "planes": planes}

    def decode(self, outputs: Tensors, query: Query) -> Prediction:
        table, planes = (output.float() for output in outputs)
        rule = Suppression("hard", self.config.nms_iou, _CANDIDATES, query.limit, query.fixed)
        select = _best_rows if self._is_end_to_end else _best_anchors
        scores, labels, boxes, coefficients = select(table, query.min_scores, rule)
        boxes = relative(boxes, query.size)
        prototypes = self._prototypes_under(boxes, planes, coefficients.shape[1], query.lazy_stages)
        logits = (coefficients @ prototypes.flatten(0, 1).T).unflatten(1, prototypes.shape[:2])
        signs_of_life = torch.cat((table.amax(0), planes[0, 0]))  # an end-to-end table may rightly be all zeros
        return make_prediction(scores, labels, boxes, cut_near_boxes(soft_masks(logits), boxes), signs_of_life)

    def _prototypes_under(self, boxes: Tensor, planes: Tensor, count: int, lazy_stages: Stages | None) -> Tensor:
        """The protonet is a quarter of a small model's work, and masks read it only near their boxes."""
        if not (self._protonet and lazy_stages):
            return planes
        (rows, columns, _), reach, scale = planes.shape, self._protonet.reach, self._protonet.scale
        blank = planes.new_zeros(scale * rows, scale * columns, count)
        return apply_near_boxes(lambda crop: lazy_stages["prototypes"](crop)[0], planes, boxes, reach, MARGIN, blank)

    def finish(self, instances: Instances) -> Instances:
        return cut_at_boxes(instances)


def _best_anchors(table: Tensor, min_scores: Tensor, rule: Suppression) -> Tensors:
    """Each anchor competes for its best class alone."""
    classes = torch.arange(len(min_scores), device=table.device)
    if not rule.fixed:
        table = table[:, table[4 : 4 + len(classes)].amax(0) > min_scores.min()]
    boxes, scores, coefficients = table.T.tensor_split((4, 4 + len(classes)), 1)
    scores, boxes = scores * (scores > min_scores) * (classes == scores.argmax(1, keepdim=True)), corners(boxes)
    scores, labels, rows = select_boxes(boxes, scores, rule)
    return scores, labels, boxes[rows], coefficients[rows]


def _best_rows(table: Tensor, min_scores: Tensor, rule: Suppression) -> Tensors:
    """The graph has already chosen. A class that has no name is left out."""
    scores = table[:, 4:5] * (table[:, 5:6] == torch.arange(len(min_scores), device=table.device))
    scores, rows, labels = best_pairs(scores * (scores > min_scores), rule._replace(candidates=rule.limit))
    return scores, labels, table[rows, :4], table[rows, _ROW_START:]


def _class_count(table: Dimensions, prototypes: Dimensions) -> int | None:
    """None for an end-to-end graph, whose rows do not tell."""
    _, rows, columns, _, count, *_ = cast(tuple[int, ...], table + prototypes)
    return None if columns == _ROW_START + count else rows - 4 - count


def _read_names(text: str) -> list[str]:
    """The tool writes a Python dictionary. Only literals are read, and nothing is run."""
    try:
        names = ast.literal_eval(text)
        return [str(names[label]) for label in range(len(names))]
    except (ValueError, SyntaxError, TypeError, LookupError, MemoryError, RecursionError) as error:
        raise ValueError(f"its `names` are not of the form {{0: 'first', 1: 'second'}}; {HOW_TO_NAME}") from error


def _whole_cells(side: float) -> int:
    return int(-(-side // STRIDE) * STRIDE)


def _at_camera_aspect(side: int, full: int) -> int:
    return next(cells for aspect in _CAMERA_ASPECTS if (cells := _whole_cells(full * aspect)) >= side)
