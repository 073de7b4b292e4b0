"""Accuracy against speed, for every backend and precision that runs here."""

import logging
from pathlib import Path

from instseg_ros.benchmark.python_api import BLOCK, Player
from instseg_ros.benchmark.scenes import Case, Footage
from instseg_ros.benchmark.timings import Report
from instseg_ros.core.errors import BackendError
from instseg_ros.core.files import atomic_path
from instseg_ros.evaluation.coco_ap import evaluate_coco
from instseg_ros.models.loading import LoadedModel
from instseg_ros.pipeline.compilation import BACKENDS
from instseg_ros.pipeline.segmenter import Segmenter

_log = logging.getLogger(__name__)


def measure_choices(loaded: LoadedModel, annotations: Path, images: Path, footage: Footage) -> Report:
    """Mask AP, and milliseconds for a 640x480 frame run in full."""
    report = {}
    for name, kind in BACKENDS.items():
        for precision in kind.precisions:
            try:
                segmenter = Segmenter(loaded, backend=name, precision=precision)
            except BackendError as error:
                _log.info("%s", error)
                continue
            player = Player(segmenter, Case(), footage, 1, False)
            player.play(range(3), timed=False)
            player.play(range(0, 10 * BLOCK, 10))
            segmenter.select(score_threshold=0)
            report[f"{name} {precision}"] = evaluate_coco(segmenter, annotations, images) | {
                "ms": player.timings.summary()["mean"]
            }
    return report


def plot_choices(choices: Report, title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3.6), dpi=130, layout="constrained")
    axes = figure.subplots()
    for name, each in choices.items():
        point = 1000 / each["ms"], each["mask_ap"]
        axes.plot(*point, "o", label=name)
    axes.set(title=title, xlabel="640x480 frames a second, each run in full", ylabel="mask AP")
    axes.set_xlim(left=0)
    axes.set_ylim(0, 1.2 * max(each["mask_ap"] for each in choices.values()) + 1)
    axes.legend(loc="lower right")
    axes.grid(alpha=0.3)
    with atomic_path(path) as partial:
        figure.savefig(partial)
