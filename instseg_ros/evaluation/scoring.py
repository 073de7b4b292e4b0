"""Average precision, precision and recall, from pycocotools' matching."""

from collections.abc import Iterable
from contextlib import redirect_stdout
from io import StringIO
from typing import Any, NamedTuple

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

Record = dict[str, Any]


class ClassScore(NamedTuple):
    objects: int
    ap: float
    ap50: float
    precision: float
    recall: float


class Matching:
    """Results against the truth, as masks (`segm`) or boxes (`bbox`). All scores are from 0 to 100."""

    def __init__(
        self, images: list[Record], categories: Iterable[int], truth: list[Record], found: list[Record], kind: str
    ) -> None:
        def index(annotations: list[Record]) -> COCO:
            # Renumbered, because pycocotools takes id 0 for "no match". Area only sorts objects into size ranges,
            # which are not reported.
            numbered = [each | {"id": number, "area": 1} for number, each in enumerate(annotations, 1)]
            coco = COCO()
            coco.dataset = {"images": images, "categories": listed, "annotations": numbered}
            coco.createIndex()
            return coco

        listed = [{"id": category} for category in categories]
        with redirect_stdout(StringIO()):
            self._evaluation = evaluation = COCOeval(index(truth), index(found), kind)
            evaluation.params.areaRng, evaluation.params.areaRngLbl = evaluation.params.areaRng[:1], ["all"]
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
        self.ap, self.ap50 = (100 * float(score) for score in evaluation.stats[:2])
        self._pairs: list[Record] = [each for each in evaluation.evalImgs if each]  # of an image and a category

    def best_threshold(self) -> float:
        """The score threshold with the highest F1 at IoU 0.5."""
        thresholds = np.arange(5, 100, 5) / 100
        counts = np.array([_count(self._pairs, threshold) for threshold in thresholds])
        f1 = counts[:, 0] / np.maximum(counts[:, 1] + counts[:, 2], 1)
        best = thresholds[f1 == f1.max()]
        return float(best[len(best) // 2])

    def by_category(self, threshold: float) -> dict[int, ClassScore]:
        """For those that have objects. Precision and recall are at IoU 0.5."""
        scores = {}
        for column, category in enumerate(self._evaluation.params.catIds):
            right, found, objects = _count([each for each in self._pairs if each["category_id"] == category], threshold)
            if objects:
                curves = 100 * self._evaluation.eval["precision"][:, :, column, 0, -1]
                ratios = 100 * right / max(found, 1), 100 * right / objects
                scores[int(category)] = ClassScore(objects, float(curves.mean()), float(curves[0].mean()), *ratios)
        return scores

    def mistakes(self, threshold: float) -> dict[Any, int]:
        """Missed and false objects, by image id."""
        mistakes: dict[Any, int] = {}
        for pair in self._pairs:
            right, found, objects = _count([pair], threshold)
            mistakes[pair["image_id"]] = mistakes.get(pair["image_id"], 0) + found + objects - 2 * right
        return mistakes


def _count(pairs: list[Record], threshold: float) -> tuple[int, int, int]:
    """Right results, all results and true objects."""
    right = found = objects = 0
    for pair in pairs:
        counted = (np.array(pair["dtScores"]) > threshold) & ~pair["dtIgnore"][0].astype(bool)
        right += int((pair["dtMatches"][0][counted] > 0).sum())
        found += int(counted.sum())
        objects += int((np.array(pair["gtIgnore"]) == 0).sum())
    return right, found, objects
