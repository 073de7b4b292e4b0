"""From a starting model and labelled data to trained YOLACT weights."""

import logging
from pathlib import Path
from typing import Any, cast

import torch

from instseg_ros.core.errors import InputError
from instseg_ros.models.checkpoint import digest_tensors
from instseg_ros.models.loading import LoadedModel
from instseg_ros.models.yolact import Yolact, YolactConfig

from ..data.prepared import Prepared
from ..loop import Place, train
from ..run_folder import RunFolder, identify
from ..settings import Training, make_plan
from ..validation import quick_scores
from ..views import Views
from .recipes import RECIPES
from .start import forget_heads, with_classes
from .task import YolactTask
from .teaching import load_teacher

_log = logging.getLogger("instseg_ros.trainer")


def train_yolact(start: LoadedModel, data: Prepared, settings: Training, output: Path, place: Place) -> RunFolder:
    if settings.start == "trunk":
        raise InputError("--start trunk is for the other families; YOLACT starts from a model or a backbone")
    plan = make_plan(settings, len(data.training), RECIPES[settings.recipe].learning_rate, place.device.type != "cpu")
    identity = identify(start, data, settings, plan)
    changes: dict[str, Any] = {"category_ids": data.category_ids, "voting": True, **settings.sides}
    if not RECIPES[settings.recipe].whole_masks:
        changes["rescoring"] = False
    start, kept = with_classes(start, data.class_names, **changes)
    config = start.model.config
    teacher = load_teacher(settings.teacher, cast(YolactConfig, config)) if settings.teacher else None
    identity["teacher"] = teacher and digest_tensors(teacher.model.state_dict())
    torch.manual_seed(settings.seed)
    if settings.start == "backbone":
        forget_heads(cast(Yolact, start.model), normalise=settings.recipe == "aligned")
    elif kept:
        _log.info("the starting model already knows %d of the classes", len(kept))
    shape = config.short_side or config.input_size, config.input_size

    views = Views(data.store, data.training, data.class_names, shape, settings.flip)
    task = YolactTask(start, views, plan, place, teacher, lambda model: quick_scores(model, data, shape, place))
    folder = RunFolder(output, identity, task.export)
    train(task, plan.steps, plan.seed, place, folder)
    return folder
