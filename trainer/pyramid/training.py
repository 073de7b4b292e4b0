"""From a starting model and labelled data to a trained `PyramidModel`."""

import shutil
from pathlib import Path

from instseg_ros.models.loading import LoadedModel

from ..data.prepared import Prepared
from ..loop import Place, train
from ..run_folder import RunFolder, identify
from ..settings import Training, make_plan
from ..validation import quick_scores
from ..views import Views
from .start import with_classes
from .task import PyramidTask

_RATES = {"aligned": 2e-3, "paper": 5e-3}


def train_pyramid(start: LoadedModel, data: Prepared, settings: Training, output: Path, place: Place) -> RunFolder:
    plan = make_plan(settings, len(data.training), _RATES[settings.recipe], place.device.type != "cpu")
    identity = identify(start, data, settings, plan) | {"stuff": data.stuff_names}
    classes = {"class_names": data.class_names, "stuff_names": data.stuff_names, "category_ids": data.category_ids}
    start = with_classes(start, plan.seed, **classes, **settings.sides)
    config = start.model.config
    shape = start.model.input_shape((config.short_side or config.input_size, config.input_size), config.letterbox)
    with_stuff = set(data.store.rows_with_stuff)
    pools = [
        Views(data.store, rows, data.class_names, shape, settings.flip, data.stuff_names, config.letterbox)
        for has_stuff in (False, True)
        if (rows := [row for row in data.training if (row in with_stuff) == has_stuff])
    ]
    scratch = output / f".features-{place.accelerator.process_index}"
    shelf = (
        Path(settings.feature_cache).expanduser() if settings.feature_cache else scratch,
        bool(settings.feature_cache),
    )
    try:
        task = PyramidTask(start, pools, plan, place, shelf, lambda model: quick_scores(model, data, shape, place))
        folder = RunFolder(output, identity, task.export)
        train(task, plan.steps, plan.seed, place, folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return folder
