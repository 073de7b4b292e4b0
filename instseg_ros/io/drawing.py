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
    stuff = [each for each in instances.segments or () if each.instance is None]
    things = zip(instances.crops[::-1], colours[::-1], strict=True)
    for crop, colour in (*((each.crop, class_colour(each.label)) for each in stuff), *things):
        if crop.width and crop.height:
            mask, window = crop.pixels().view(np.uint8), canvas[crop.window]
            tint = np.column_stack((0.55 * np.eye(3), 0.45 * np.array(colour)))
            cv2.copyTo(cv2.transform(window, tint), mask, window)
            outlines, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
            cv2.drawContours(window, outlines, -1, colour, round(scale))
    for each in stuff:
        rows, columns = each.crop.pixels()[::4, ::4].nonzero()
        if len(rows):  # on the segment's own pixel that is nearest to its mean
            middle = np.hypot(rows - rows.mean(), columns - columns.mean()).argmin()
            x, y = each.crop.x + 4 * int(columns[middle]), each.crop.y + 4 * int(rows[middle])
            _write(canvas, each.name, x, y, class_colour(each.label), scale)
    for row in reversed(range(len(instances))):
        state = instances.states[row] if instances.states else TrackState.TRACKED
        detail = f"{instances.scores[row]:.2f}" if state == TrackState.TRACKED else state.name.lower()
        text = f"{instances.names[row]} #{ids[row]} {detail}" if ids[row] else f"{instances.names[row]} {detail}"
        _write(canvas, text, int(instances.boxes[row, 0]), int(instances.boxes[row, 1]), colours[row], scale)
    return canvas


def _write(canvas: Image, text: str, x: int, y: int, colour: tuple[int, ...], scale: float) -> None:
    (width, height), baseline = cv2.getTextSize(text, _FONT, 0.42 * scale, round(scale))
    x, y = max(0, min(x, canvas.shape[1] - width)), max(y, height + baseline)
    cv2.rectangle(canvas, (x, y - height - baseline), (x + width, y), colour, cv2.FILLED)
    cv2.putText(canvas, text, (x, y - baseline), _FONT, 0.42 * scale, (0, 0, 0), round(scale), cv2.LINE_AA)
