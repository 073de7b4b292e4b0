"""Extending scarce COCO labels: DETR finds the objects in unlabelled photos, and SAM 2.1 outlines them.

python -m instseg_trainer.labelling.instances IMAGES OUTPUT_JSON [--boxes COCO_JSON]

Nobody will correct these, so an object that DETR is unsure of becomes a crowd, which training ignores.
With `--boxes`, the photos that the file lists keep its boxes, and DETR is not asked.
"""

from argparse import ArgumentParser
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from instseg_ros.core.errors import InputError
from instseg_ros.core.images import Image
from instseg_ros.core.instances import MaskCrop
from instseg_ros.io.coco import CocoBox, CocoFile, ImageFolder, encode_rle, parse_dataset, read_json
from instseg_ros.io.frames import IMAGE_SUFFIXES, find_files, read_image
from instseg_ros.io.writing import write_json
from instseg_ros.models.hub import locate_weights
from instseg_ros.ops.rois import box_cover
from instseg_ros.ops.warp import resize

from .detr import Detection, Detr, coco_classes, detections

_SURE, _POSSIBLE = 0.8, 0.4  # DETR's scores
_WIDE, _SQUARE, _TALL = (736, 1024), (832, 832), (1024, 736)  # its inputs; few, so that photos can share a batch
_SAM_SIDE = 1024
_MARGIN = 0.05  # of a box's size, by which its mask may pass it
_BATCH = 8


class Labeller:
    def __init__(self) -> None:
        from transformers import Sam2Model

        self.classes, self._detr = coco_classes(), cache(Detr)
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        hub = "hf://facebook/sam2.1-hiera-tiny"
        files = [locate_weights(f"{hub}/{name}") for name in ("config.json", "model.safetensors")]
        self._sam: Any = Sam2Model.from_pretrained(files[0].parent, use_safetensors=True).eval()
        nn.Module.to(self._sam, self._device)

    @torch.no_grad()
    def __call__(
        self, photos: list[Image], known: list[list[Detection] | None]
    ) -> Iterator[list[tuple[Detection, MaskCrop]]]:
        """They must have one `_shape`. Boxes, `known` ones too, are in shares of the photo."""
        pixels = [torch.from_numpy(bgr).to(self._device).flip(2).permute(2, 0, 1)[None].float() for bgr in photos]
        mean, spread = pixels[0].new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None] * 255
        squares = (torch.cat([resize(each, (_SAM_SIDE, _SAM_SIDE)) for each in pixels]) - mean) / spread
        with self._quickly():
            if None in known:
                probabilities, boxes = self._detr()(torch.cat([resize(each, _shape(photos[0])) for each in pixels]))
            features = self._sam.get_image_embeddings(squares)
        for row, (bgr, found) in enumerate(zip(photos, known, strict=True)):
            if found is None:
                found = list(detections(probabilities[row], boxes[row], self.classes, _POSSIBLE))
            masks = self._outline([each[row, None] for each in features], found, bgr) if found else []
            yield [(each, MaskCrop.around(mask)) for each, mask in zip(found, masks, strict=True) if mask.any()]

    def _outline(self, features: list[Tensor], found: list[Detection], bgr: Image) -> list[np.ndarray]:
        boxes, size = torch.tensor([each.box for each in found], device=self._device), (bgr.shape[0], bgr.shape[1])
        with self._quickly():
            output = self._sam(image_embeddings=features, input_boxes=boxes[None] * _SAM_SIDE, multimask_output=False)
        margins = _MARGIN * (boxes[:, 2:] - boxes[:, :2])
        near = box_cover(boxes + torch.cat((-margins, margins), 1), size) > 0
        return list(((resize(output.pred_masks[0].float(), size)[:, 0] > 0) & near).cpu().numpy())

    def _quickly(self) -> torch.autocast:
        return torch.autocast(self._device.type, torch.bfloat16, enabled=self._device.type == "cuda")


def _shape(bgr: Image) -> tuple[int, int]:
    aspect = bgr.shape[1] / bgr.shape[0]
    return _WIDE if aspect > 1.18 else _TALL if aspect < 0.85 else _SQUARE


def _batches(files: list[Path]) -> Iterator[dict[Path, Image]]:
    waiting: dict[tuple[int, int], dict[Path, Image]] = {}
    for file in tqdm(files, "labelling", unit="image", disable=None):
        shape = _shape(bgr := read_image(file))
        waiting.setdefault(shape, {})[file] = bgr
        if len(waiting[shape]) == _BATCH:
            yield waiting.pop(shape)
    yield from waiting.values()


def _read_boxes(path: Path, folder: ImageFolder) -> dict[Path, list[Detection]]:
    """By photo. A crowd's score is 0."""
    dataset = parse_dataset(CocoFile[CocoBox], read_json(path), path)
    dataset.check_ids(path)
    names, images = {each.id: each.name for each in dataset.categories}, {str(each.id): each for each in dataset.images}
    if unknown := set(names.values()) - set(coco_classes()):
        raise InputError(f"{path} has classes that COCO lacks, such as {min(unknown)!r}; use `instseg label` for those")
    boxes: dict[str, list[Detection]] = {number: [] for number in images}
    for each in dataset.annotations:
        image, (x, y, width, height) = images[str(each.image_id)], each.bbox
        box = np.divide((x, y, x + width, y + height), (image.width, image.height) * 2).tolist()
        boxes[str(image.id)].append(Detection(names[each.category_id], float(not each.iscrowd), box))
    return {folder.find(images[number].file_name): found for number, found in boxes.items()}


def label(images: Path, output: Path, boxes: Path | None = None) -> None:
    known, labeller = _read_boxes(boxes, ImageFolder(images)) if boxes else {}, Labeller()
    entries: list[dict[str, Any]] = []
    records: list[dict[str, Any]] = []
    for batch in _batches(find_files([images], IMAGE_SUFFIXES)):
        names, photos = [file.relative_to(images).as_posix() for file in batch], list(batch.values())
        for name, bgr, objects in zip(names, photos, labeller(photos, list(map(known.get, batch))), strict=True):
            number, (height, width) = len(entries) + 1, bgr.shape[:2]
            entries.append({"id": number, "file_name": name, "height": height, "width": width})
            for found, mask in objects:
                record = {"id": len(records) + 1, "image_id": number, "category_id": labeller.classes[found.name]}
                outline = {"segmentation": encode_rle(mask, (height, width)), "iscrowd": int(found.score < _SURE)}
                records.append(record | outline | {"score": found.score, "model_labelled": True})
    categories = [{"id": number, "name": name} for name, number in labeller.classes.items()]
    write_json(output, {"images": entries, "annotations": records, "categories": categories})


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    for name in ("images", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--boxes", type=Path)
    label(**vars(parser.parse_args()))
