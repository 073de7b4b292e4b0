"""Scoring a model on the held-out images."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from instseg_ros.backends.torch_backend import TorchBackend
from instseg_ros.core.images import Image
from instseg_ros.core.instances import Instances
from instseg_ros.core.settings import Selection
from instseg_ros.evaluation.scoring import Matching, Record
from instseg_ros.io.coco import encode_rle, result_records
from instseg_ros.models.base import Model
from instseg_ros.nn.stage import StageCall
from instseg_ros.pipeline.compilation import Compiled
from instseg_ros.pipeline.probe import Shape
from instseg_ros.pipeline.programs import HostProgram
from instseg_ros.pipeline.runner import Runner

from .data.prepared import Prepared
from .data.store import Store
from .loop import Place

Segment = Callable[[Image], Instances]
_QUICK_IMAGES = 200


def match(segment: Segment, store: Store, rows: Sequence[int], class_names: Sequence[str]) -> Matching:
    """Masks against the truth. An image's id is its row, and a category's its label."""
    labels = {name: label for label, name in enumerate(class_names)}
    images: list[Record] = []
    truth: list[Record] = []
    found: list[Record] = []
    for row in rows:
        labelled = store[row]
        height, width = labelled.image.shape[:2]
        images.append({"id": row, "height": height, "width": width})
        found += result_records(segment(labelled.image), row, {label: label for label in labels.values()})
        for name, mask, crowd, *_ in (each for each in labelled.regions if not each.is_stuff):
            record = {"image_id": row, "segmentation": encode_rle(mask, (height, width)), "iscrowd": int(crowd)}
            # An ignored area with no class excuses results of every class.
            owners = [labels[name]] if name in labels else labels.values() if crowd else []
            truth += (record | {"category_id": label} for label in owners)
    return Matching(images, labels.values(), truth, found, "segm")


def quick_scores(model: Model, data: Prepared, size: tuple[int, int], place: Place) -> dict[str, float]:
    """On a sample of the held-out images, if there are any."""
    if not (rows := data.held_out[:: len(data.held_out) // _QUICK_IMAGES + 1]):
        return {}
    matching = match(_quick_segmenter(model, size, place), data.store, rows, data.class_names)
    return {"mask_ap": matching.ap, "mask_ap50": matching.ap50}


def _quick_segmenter(model: Model, size: tuple[int, int], place: Place) -> Segment:
    """In training's own precision, with no engine to build."""

    def run(stage: StageCall, *inputs: Tensor) -> tuple[Tensor, ...]:
        with place.accelerator.autocast():
            return tuple(each.float().cpu() for each in stage(*(each.to(place.device) for each in inputs)))

    model.to(place.device).to(memory_format=torch.channels_last)
    stages: dict[str, StageCall] = {name: partial(run, stage) for name, stage in model.stages().items()}
    backend, selection = TorchBackend("fp32", "cpu"), Selection(score_threshold=0)
    wide, tall = (Runner(Compiled(model, backend, stages, Shape(*each), 0), HostProgram) for each in (size, size[::-1]))
    return lambda bgr: (tall if bgr.shape[0] > bgr.shape[1] else wide).run([bgr], selection).results[0]
