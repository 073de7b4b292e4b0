"""Panoptic quality (Kirillov et al., 2019)."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from instseg_ros.core.errors import InputError, ModelError
from instseg_ros.core.settings import find_class
from instseg_ros.io.coco import ImageFolder, parse_dataset, read_json
from instseg_ros.io.panoptic import PanopticDataset, read_segment_ids
from instseg_ros.pipeline.segmenter import Segmenter

Classes = Mapping[int, Hashable]  # by segment id; any other id is void


class Quality:
    def __init__(self) -> None:
        self._overlaps: defaultdict[Hashable, float] = defaultdict(float)
        self._counts: defaultdict[Hashable, float] = defaultdict(float)  # matches, and half of each miss or false one

    def add(
        self, truth: NDArray[Any], true: Classes, crowds: Collection[int], found: NDArray[Any], given: Classes
    ) -> None:
        """One image's true segment ids and their classes, and the same for a result."""
        span = int(found.max()) + 1
        pairs, sizes = np.unique(truth.astype(np.int64) * span + found, return_counts=True)
        shared = {divmod(pair, span): size for pair, size in zip(pairs.tolist(), sizes.tolist(), strict=True)}
        true_areas, areas, void, excused = (defaultdict[int, int](int) for _ in range(4))
        for (wanted, made), size in shared.items():
            true_areas[wanted] += size
            areas[made] += size
            void[made] += size * (wanted not in true)
            excused[made] += size * (wanted not in true or (wanted in crowds and true[wanted] == given.get(made)))
        missed, false = (true_areas.keys() & true.keys()) - set(crowds), areas.keys() & given.keys()
        for (wanted, made), size in shared.items():
            if wanted in missed and made in false and true[wanted] == given[made]:
                iou = size / (true_areas[wanted] + areas[made] - size - void[made])
                if iou > 0.5:
                    self._overlaps[true[wanted]] += iou
                    self._counts[true[wanted]] += 1
                    missed.remove(wanted)
                    false.remove(made)
        for kind in (*map(true.get, missed), *(given[made] for made in false if 2 * excused[made] <= areas[made])):
            self._counts[kind] += 0.5

    def mean(self, classes: Collection[Hashable]) -> float:
        """From 0 to 100, over those that were true or found."""
        each = [self._overlaps[kind] / count for kind, count in self._counts.items() if kind in classes]
        return 100 * sum(each) / max(len(each), 1)


def is_panoptic(annotations: Path) -> bool:
    return b'"segments_info"' in annotations.read_bytes().replace(b"\0", b"")  # also finds it in UTF-16


def evaluate_panoptic(segmenter: Segmenter, annotations: Path, images: Path) -> dict[str, float]:
    if not segmenter.config.stuff_names:
        raise ModelError(f"{annotations} is a panoptic file, which needs a panoptic model such as upsnet")
    dataset, folder = parse_dataset(PanopticDataset, read_json(annotations), annotations), ImageFolder(images)
    names = (*segmenter.config.class_names, *segmenter.config.stuff_names)
    categories = {label: each.id for each in dataset.categories for label in find_class(each.name.strip(), names)[:1]}
    if not categories:
        raise InputError(f"the model knows none of the classes in {annotations}")
    entries, quality = {str(image.id): image for image in dataset.images}, Quality()
    for annotation in tqdm(dataset.annotations, "evaluating", unit="image", disable=None):
        if (image := entries.get(str(annotation.image_id))) is None:
            raise InputError(f"{annotations} annotates image {annotation.image_id}, which it does not list")
        result = segmenter(folder.read(image))
        segments = enumerate(result.segments or (), 1)
        quality.add(
            read_segment_ids(annotations, annotation.file_name, (image.height, image.width)),
            {each.id: each.category_id for each in annotation.segments_info},
            {each.id for each in annotation.segments_info if each.iscrowd},
            result.panoptic_image(),
            {number: categories[each.label] for number, each in segments if each.label in categories},
        )
    things, stuff = ({each.id for each in dataset.categories if each.isthing == kind} for kind in (True, False))
    scores = {"pq": things | stuff, "pq_things": things, "pq_stuff": stuff}
    return {"images": len(dataset.annotations)} | {name: quality.mean(classes) for name, classes in scores.items()}
