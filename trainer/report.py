"""What a finished run tells its user: curves, scores for each class, and its worst results."""

import logging
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from matplotlib.figure import Figure

from instseg_ros.core.files import atomic_path
from instseg_ros.core.images import Image
from instseg_ros.core.instances import Instances
from instseg_ros.io.drawing import draw_instances
from instseg_ros.io.writing import write_image
from instseg_ros.pipeline.segmenter import Segmenter

from .data.labelled import Labelled
from .data.prepared import Prepared
from .run_folder import Progress
from .validation import match

_log = logging.getLogger("instseg_ros.trainer")
_WORST, _PANEL_WIDTH = 8, 640


def write_curves(progress: Progress, path: Path) -> None:
    figure = Figure((11, 4), layout="constrained")
    panels = ("training loss", progress.losses, "-"), ("held-out score", progress.scores, "o-")
    for axes, (title, by_step, style) in zip(figure.subplots(1, 2), panels, strict=True):
        axes.set(title=title, xlabel="step")
        for name in next(iter(by_step.values()), ()):
            axes.plot(list(by_step), [values[name] for values in by_step.values()], style, label=name)
            axes.legend()
        axes.set_ylim(bottom=0)
    with atomic_path(path) as partial:
        figure.savefig(partial)


def score_held_out(model: Path, data: Prepared, sheet: Path) -> dict[str, Any]:
    """On the backend that will serve it, which also builds its engines."""
    segmenter = Segmenter(model, score_threshold=0)
    matching = match(segmenter, data.store, data.held_out, data.class_names)
    threshold = matching.best_threshold()
    classes = {data.class_names[label]: score for label, score in matching.by_category(threshold).items()}
    _log.info("on %d held-out images, with precision and recall at score %.2f:", len(data.held_out), threshold)
    _log.info(" objects  mask AP    AP50  precision  recall  class")
    for name, score in classes.items():
        _log.info("%8d  %7.1f  %6.1f  %9.1f  %6.1f  %s", *score, repr(name)[1:-1])
    _log.info("%8s  %7.1f  %6.1f  %19s%s", "", matching.ap, matching.ap50, "", "(all)")

    segmenter.select(score_threshold=threshold)
    mistakes = matching.mistakes(threshold)
    worst = [data.store[row] for row in sorted(data.held_out, key=lambda row: -mistakes.get(row, 0))[:_WORST]]
    write_image(sheet, np.vstack([_compare(each, segmenter) for each in worst]))
    return {
        "backend": segmenter.backend,
        "precision": segmenter.precision,
        "mask_ap": matching.ap,
        "mask_ap50": matching.ap50,
        "suggested_threshold": threshold,
        "classes": {name: score._asdict() for name, score in classes.items()},
        "worst_images": [each.name for each in worst],
    }


def _compare(labelled: Labelled, segmenter: Segmenter) -> Image:
    """The labels on the left, and the model's result on the right."""
    regions = [each for each in labelled.regions if not (each.crowd or each.is_stuff)]
    height, width = labelled.image.shape[:2]
    truth = Instances(
        boxes=np.array([each.mask.box for each in regions], np.float32).reshape(-1, 4),
        scores=np.ones(len(regions), np.float32),
        labels=np.array([segmenter.class_names.index(each.name) for each in regions], np.int64),
        names=[each.name for each in regions],
        crops=[each.mask for each in regions],
        image_size=(height, width),
    )
    pair = np.hstack([draw_instances(labelled.image, each) for each in (truth, segmenter(labelled.image))])
    size = 2 * _PANEL_WIDTH, int(np.clip(height * _PANEL_WIDTH / width, 1, 2 * _PANEL_WIDTH))
    return cv2.resize(pair, size, interpolation=cv2.INTER_AREA)
