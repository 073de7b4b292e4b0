"""J&F, as the DAVIS benchmark defines it (Perazzi et al., 2016)."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from instseg_ros.core.errors import InputError
from instseg_ros.io.sequences import Sequence
from instseg_ros.pipeline.tracker import Tracker

Mask = NDArray[np.bool_]
_TOLERANCE = 0.008  # of the image's diagonal


def region_similarity(found: Mask, truth: Mask) -> float:
    """J: intersection over union."""
    union = np.count_nonzero(found | truth)
    return float(np.count_nonzero(found & truth) / union) if union else 1.0


def contour_accuracy(found: Mask, truth: Mask) -> float:
    """F: the F-measure of the two outlines, where a point counts if the other outline is near it."""
    radius = np.ceil(_TOLERANCE * np.hypot(*truth.shape))
    outlines = _outline(found), _outline(truth)
    if not all(outline.any() for outline in outlines):
        return float(not any(outline.any() for outline in outlines))
    x, y, width, height = cv2.boundingRect((outlines[0] | outlines[1]).view(np.uint8))
    first, second = (outline[y : y + height, x : x + width] for outline in outlines)

    def share_near(points: Mask, others: Mask) -> float:
        distances = cv2.distanceTransform((~others).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        return float(np.mean(distances[points] <= radius + 1e-3))

    precision, recall = share_near(first, second), share_near(second, first)
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def _outline(mask: Mask) -> Mask:
    """The pixels that differ from the one to their right, below or below right."""
    padded = np.pad(mask, ((0, 1), (0, 1)), "edge")
    return (mask != padded[:-1, 1:]) | (mask != padded[1:, :-1]) | (mask != padded[1:, 1:])


def evaluate_tracking(tracker: Tracker, sequences: list[Sequence]) -> dict[str, Any]:
    """Each object is seeded where it first appears. Its first and last frames are not scored; objects count equally."""
    scores = {each.name: _follow(tracker, each) for each in tqdm(sequences, "tracking", unit="sequence", disable=None)}
    if not (objects := [each for found in scores.values() for each in found]):
        raise InputError("no object is labelled in three frames or more")
    by_sequence = {name: _summary(found) for name, found in scores.items() if found}
    return {"objects": len(objects), **_summary(objects), "sequences": by_sequence}


def _summary(objects: list[NDArray[Any]]) -> dict[str, float]:
    j, f = (100 * np.mean(objects, 0)).tolist()
    return {"j": round(j, 2), "f": round(f, 2), "jf": round((j + f) / 2, 2)}


def _follow(tracker: Tracker, sequence: Sequence) -> list[NDArray[Any]]:
    tracker.reset()
    measures: dict[int, list[tuple[float, float]]] = {}
    for _, frame, labels in sequence.frames():
        found = tracker(frame).track_image()
        if labels is None:
            continue
        for number, values in measures.items():
            masks = found == number, labels == number
            values.append((region_similarity(*masks), contour_accuracy(*masks)))
        if (new := np.where(np.isin(labels, list(measures)), 0, labels)).any():
            measures |= {number: [] for number in tracker.seed(frame, new)}
    return [np.mean(values[:-1], 0) for values in measures.values() if values[:-1]]
