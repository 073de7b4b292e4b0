"""Mask and box AP on a COCO instances file, scored by pycocotools."""

import logging
from collections.abc import Sequence
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path, PureWindowsPath
from typing import Any

from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from tqdm import tqdm

from instseg_ros.core.errors import InputError
from instseg_ros.core.settings import find_class
from instseg_ros.io.coco import CocoDataset, CocoImage, read_dataset, result_records
from instseg_ros.io.frames import read_image
from instseg_ros.pipeline.segmenter import Segmenter

_log = logging.getLogger(__name__)


def evaluate_coco(segmenter: Segmenter, annotations: Path, images: Path) -> dict[str, float]:
    dataset = read_dataset(annotations)
    if not any(not annotation.iscrowd for annotation in dataset.annotations):
        raise InputError(f"{annotations} has no objects to score against")
    category_ids = _match_categories(dataset, segmenter.class_names)
    paths = [_locate(image, images) for image in dataset.images]
    truth = _ground_truth(dataset, annotations)
    results: list[dict[str, Any]] = []
    for image, path in zip(tqdm(dataset.images, "evaluating", unit="image", disable=None), paths, strict=True):
        bgr = read_image(path)
        if bgr.shape[:2] != (image.height, image.width):
            raise InputError(
                f"{path} is {bgr.shape[1]}x{bgr.shape[0]}, but is annotated as {image.width}x{image.height}"
            )
        results += result_records(segmenter(bgr), str(image.id), category_ids)
    return {"images": len(paths), **_score(truth, results, "segm", "mask"), **_score(truth, results, "bbox", "box")}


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


def _locate(image: CocoImage, folder: Path) -> Path:
    """Labelling tools store paths from other machines, so the bare name is tried too."""
    stored = PureWindowsPath(image.file_name.strip())
    for path in (folder / stored.as_posix(), folder / stored.name):
        if path.is_file():
            return path
    raise InputError(f"image {image.file_name!r} is not in {folder}; give its folder with --images")


def _ground_truth(dataset: CocoDataset, source: Path) -> COCO:
    images = {str(image.id): image.model_dump() | {"id": str(image.id)} for image in dataset.images}
    categories = {category.id: category.model_dump() for category in dataset.categories}
    if len(images) < len(dataset.images):
        raise InputError(f"{source} gives two images the same id")
    truth = _index({"images": list(images.values()), "categories": list(categories.values()), "annotations": []})
    annotations = []
    for number, annotation in enumerate(dataset.annotations, 1):
        # Renumbered, because pycocotools takes id 0 for "no match".
        record = annotation.model_dump(mode="json") | {"id": number, "image_id": str(annotation.image_id)}
        if record["image_id"] not in images or annotation.category_id not in categories:
            raise InputError(f"annotation {number} of {source} names an image or category that is not listed")
        try:
            record["segmentation"] = truth.annToRLE(record)
            record["area"] = annotation.area or float(coco_mask.area(record["segmentation"]))
        except Exception as error:  # pycocotools raises the base class for a bad shape
            raise InputError(f"annotation {number} of {source} has no usable mask") from error
        annotations.append(record)
    return _index(truth.dataset | {"annotations": annotations})


def _index(dataset: dict[str, Any]) -> COCO:
    index = COCO()
    index.dataset = dataset
    with redirect_stdout(StringIO()):
        index.createIndex()
    return index


def _score(truth: COCO, results: list[dict[str, Any]], kind: str, name: str) -> dict[str, float]:
    # Area only sorts objects into size ranges, which are not reported.
    found = [result | {"id": number, "area": 1} for number, result in enumerate(results, 1)]
    evaluation = COCOeval(truth, _index(truth.dataset | {"annotations": found}), kind)
    evaluation.params.areaRng, evaluation.params.areaRngLbl = evaluation.params.areaRng[:1], ["all"]
    with redirect_stdout(StringIO()):
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return {f"{name}_ap": 100 * float(evaluation.stats[0]), f"{name}_ap50": 100 * float(evaluation.stats[1])}
