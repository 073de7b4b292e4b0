"""Mask and box AP on a COCO instances file, scored by pycocotools."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from instseg_ros.core.errors import InputError
from instseg_ros.core.settings import find_class
from instseg_ros.evaluation.scoring import Matching, Record
from instseg_ros.io.coco import CocoDataset, ImageFolder, read_dataset, result_records, to_rle
from instseg_ros.pipeline.segmenter import Segmenter

_log = logging.getLogger(__name__)


def evaluate_coco(segmenter: Segmenter, annotations: Path, images: Path) -> dict[str, Any]:
    dataset = read_dataset(annotations)
    if not any(not annotation.iscrowd for annotation in dataset.annotations):
        raise InputError(f"{annotations} has no objects to score against")
    category_ids = _match_categories(dataset, segmenter.class_names)
    folder = ImageFolder(images)
    paths = [folder.find(image.file_name) for image in dataset.images]  # a missing one fails now
    truth = _ground_truth(dataset, annotations)
    results: list[Record] = []
    for image in tqdm(dataset.images, "evaluating", unit="image", disable=None):
        results += result_records(segmenter(folder.read(image)), str(image.id), category_ids)
    listed = [image.model_dump() | {"id": str(image.id)} for image in dataset.images]
    names = {category.id: category.name for category in dataset.categories}
    masks, boxes = (Matching(listed, names, truth, results, kind) for kind in ("segm", "bbox"))
    return {
        "images": len(paths),
        "mask_ap": masks.ap,
        "mask_ap50": masks.ap50,
        "box_ap": boxes.ap,
        "box_ap50": boxes.ap50,
        "class_mask_ap": {names[category]: round(score.ap, 2) for category, score in masks.by_category(0).items()},
    }


def _match_categories(dataset: CocoDataset, class_names: Sequence[str]) -> dict[int, int]:
    """Label to category id, by name, because every tool numbers categories its own way."""
    labels = {each.id: find_class(each.name.strip(), class_names) for each in dataset.categories}
    used = {annotation.category_id for annotation in dataset.annotations}
    unknown = [each.name for each in dataset.categories if each.id in used and not labels[each.id]]
    if not any(labels.get(category) for category in used):
        raise InputError(f"the model knows none of the annotated classes ({', '.join(unknown[:10])})")
    if unknown:
        _log.warning("the model lacks these classes, which score 0: %s", ", ".join(unknown))
    return {found[0]: category for category, found in labels.items() if found and category in used}


def _ground_truth(dataset: CocoDataset, source: Path) -> list[Record]:
    sizes = {str(image.id): (image.height, image.width) for image in dataset.images}
    dataset.check_ids(source)
    records = []
    for number, annotation in enumerate(dataset.annotations, 1):
        image = str(annotation.image_id)
        try:
            mask = to_rle(annotation.segmentation, sizes[image])
        except InputError as error:
            raise InputError(f"annotation {number} of {source} has no usable mask") from error
        records.append(annotation.model_dump(mode="json") | {"image_id": image, "segmentation": mask})
    return records
