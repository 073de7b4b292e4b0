"""Drawing results for people to look at."""

import colorsys

import cv2
import numpy as np

from instseg_ros.core.images import Image
from instseg_ros.core.instances import Instances, TrackState

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_GOLDEN_RATIO = 0.618034


def class_colour(label: int) -> tuple[int, ...]:
    """BGR. A class keeps its colour between frames, and neighbouring labels differ clearly."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.33 + label * _GOLDEN_RATIO) % 1, 0.75, 1)[::-1])


def draw_instances(bgr: Image, instances: Instances) -> Image:
    """A copy of the image with each mask tinted, outlined and named."""
    canvas = bgr.copy()
    scale = max(1.0, min(bgr.shape[:2]) / 540)
    ids = [0] * len(instances) if instances.track_ids is None else instances.track_ids.tolist()
    colours = [class_colour(number or label) for number, label in zip(ids, instances.labels.tolist(), strict=True)]
    for crop, colour in zip(instances.crops[::-1], colours[::-1], strict=True):
        if crop.width and crop.height:
            mask, window = crop.pixels().view(np.uint8), canvas[crop.window]
            tint = np.column_stack((0.55 * np.eye(3), 0.45 * np.array(colour)))
            cv2.copyTo(cv2.transform(window, tint), mask, window)
            outlines, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
            cv2.drawContours(window, outlines, -1, colour, round(scale))
    for row in reversed(range(len(instances))):
        state = instances.states[row] if instances.states else TrackState.TRACKED
        detail = f"{instances.scores[row]:.2f}" if state == TrackState.TRACKED else state.name.lower()
        text = f"{instances.names[row]} #{ids[row]} {detail}" if ids[row] else f"{instances.names[row]} {detail}"
        (width, height), baseline = cv2.getTextSize(text, _FONT, 0.42 * scale, round(scale))
        x = max(0, min(int(instances.boxes[row, 0]), bgr.shape[1] - width))
        y = max(int(instances.boxes[row, 1]), height + baseline)
        cv2.rectangle(canvas, (x, y - height - baseline), (x + width, y), colours[row], cv2.FILLED)
        cv2.putText(canvas, text, (x, y - baseline), _FONT, 0.42 * scale, (0, 0, 0), round(scale), cv2.LINE_AA)
    return canvas
