"""From trained weights to a checkpoint that is as quick to serve as the bundled ones."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tqdm import tqdm

from instseg_ros.core.images import Image
from instseg_ros.models.loading import LoadedModel
from instseg_ros.models.yolact import Yolact
from instseg_ros.pipeline.calibration import CALIBRATION_IMAGES, calibrate

from .data.prepared import Prepared
from .flow.fitting import fit_flow, has_fitted_flow
from .flow.snippets import Snippets
from .loop import Place
from .settings import Training

_STEPS_TO_ADAPT, _STEPS_FROM_NOTHING = 400, 1500


def add_flow(
    trained: LoadedModel,
    start: LoadedModel,
    data: Prepared,
    videos: Sequence[Path],
    settings: Training,
    place: Place,
    scratch: Path,
) -> LoadedModel:
    """Flow weights depend on the trunk alone, so they are still there, and right, if that was frozen."""
    if not isinstance(trained.model, Yolact):
        return trained
    needed = _STEPS_TO_ADAPT if has_fitted_flow(start.model) else _STEPS_FROM_NOTHING
    if trained.model.config.flow and not videos:
        needed = 0
    if not (steps := needed if settings.flow_steps < 0 else settings.flow_steps):
        return trained
    stills = [partial(_image, data, row) for row in _spread(data.training, 4 * steps)]
    snippets = Snippets(videos, trained.model.config.input_size, stills)
    return fit_flow(trained, snippets, steps, settings.seed, place, start.model, scratch)


def add_calibration(trained: LoadedModel, data: Prepared) -> None:
    rows = tqdm(_spread(data.training, CALIBRATION_IMAGES), "calibrating INT8", unit="image", disable=None)
    trained.calibration = calibrate(trained.model, (_image(data, row) for row in rows))


def _image(data: Prepared, row: int) -> Image:
    return data.store[row].image


def _spread(rows: list[int], count: int) -> list[int]:
    return rows[:: -(-len(rows) // count)]
