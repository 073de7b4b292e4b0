"""`instseg train`."""

import logging
import shlex
import shutil
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from instseg_ros.core.errors import InputError, ModelError
from instseg_ros.core.files import check_writable
from instseg_ros.core.settings import ModelChoice, add_options, read_options
from instseg_ros.io.frames import VIDEO_SUFFIXES, find_files
from instseg_ros.io.writing import write_json
from instseg_ros.models.base import Model
from instseg_ros.models.loading import load_model
from instseg_ros.models.pyramid import PyramidModel

from .data.prepared import Prepared, prepare
from .data.store import Store
from .finish import add_calibration, add_flow
from .frtm.training import train_frtm
from .loop import Place
from .pyramid.training import train_pyramid
from .report import score_held_out, write_curves
from .run_folder import RunFolder
from .settings import Training
from .start import starting_model
from .yolact.training import train_yolact

_TRAINERS = {"yolact": train_yolact, "frtm": train_frtm}
_STORED_SCALE = 1.6  # of the network's input, which leaves detail to zoom in on


def add_arguments(parser: ArgumentParser) -> None:
    formats = "a labelme folder, a COCO or YouTube-VIS JSON file, or a DAVIS or YouTube-VOS folder"
    parser.add_argument("data", type=Path, nargs="+", metavar="DATA", help=f"Each is {formats}.")
    parser.add_argument("--output", type=Path, required=True, help="The run's folder. The same command resumes it.")
    parser.add_argument("--images", type=Path, help="The folder of a JSON file's images, if it is not beside the file.")
    parser.add_argument("--val", type=Path, help="Data to score on, in place of a share of DATA.")
    parser.add_argument("--val-images", type=Path, help="As --images, for --val.")
    parser.add_argument("--videos", type=Path, nargs="+", default=[], help="Unlabelled footage to fit flow weights on.")
    add_options(parser, ModelChoice, Training)


def run(arguments: Namespace) -> None:
    settings, output = Training(**read_options(arguments, Training)), arguments.output
    videos = find_files(arguments.videos, VIDEO_SUFFIXES)
    check_writable(output)
    start, place = starting_model(arguments.model, arguments.weights, settings), Place.find()
    config = start.model.config
    trainer = train_pyramid if isinstance(start.model, PyramidModel) else _TRAINERS.get(config.family)
    if trainer is None:
        raise ModelError(f"{config.family} models cannot be trained here")
    if settings.teacher and trainer is not train_yolact:
        raise InputError("only a YOLACT model can learn from a --teacher")
    place.slots(settings.batch_size)
    if not place.leads:
        logging.getLogger("instseg_ros").setLevel(logging.ERROR)
    with ExitStack() as stack:
        scratch = output / f".images-{place.accelerator.process_index}"
        try:
            stack.enter_context(FileLock(scratch.with_suffix(".lock"), timeout=0))
        except Timeout as error:
            raise InputError(f"another run is using {output}") from error
        store = Store(scratch, round(_STORED_SCALE * (settings.input_size or config.input_size)))
        stack.callback(store.remove)
        val = ([arguments.val], arguments.val_images) if arguments.val else None
        data = prepare(store, (arguments.data, arguments.images), val, settings, bool(config.stuff_names))
        folder = trainer(start, data, settings, output, place)
        place.accelerator.wait_for_everyone()
        flow_scratch = output / ".flow"
        trained = add_flow(load_model(folder.result), start, data, videos, settings, place, flow_scratch)
        if place.leads:
            add_calibration(trained, data)
            trained.save(output / "model.safetensors", self_contained=False)
            shutil.rmtree(flow_scratch, ignore_errors=True)
            _report(folder, data, isinstance(trained.model, Model))
    place.accelerator.end_training()


def _report(folder: RunFolder, data: Prepared, segments: bool) -> None:
    model, progress = folder.path / "model.safetensors", folder.progress
    write_curves(progress, folder.path / "curves.png")
    report: dict[str, Any] = {"training_images": len(data.training), "held_out_images": len(data.held_out)}
    if segments and data.held_out:
        report |= score_held_out(model, data, folder.path / "worst.jpg")
    write_json(folder.path / "report.json", report | {"training": progress.model_dump()})
    advice = f" score_threshold:={report['suggested_threshold']}" if "suggested_threshold" in report else ""
    launch = f"{'yolactedge' if segments else 'frtm'}.launch.py model:={shlex.quote(str(model))}{advice}"
    print(f"wrote {model}, with its report beside it. Serve it with:\n  ros2 launch instseg_ros {launch}")
