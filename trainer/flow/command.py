"""`instseg fit-flow`."""

import shutil
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tqdm import tqdm

from instseg_ros.core.errors import InputError
from instseg_ros.core.files import check_writable
from instseg_ros.core.settings import ModelChoice, add_options
from instseg_ros.io.frames import sample_images
from instseg_ros.models.checkpoint import check_checkpoint_name
from instseg_ros.models.loading import load_model
from instseg_ros.pipeline.calibration import CALIBRATION_IMAGES, calibrate

from ..loop import Place
from .fitting import fit_flow
from .snippets import Snippets


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", type=Path, nargs="+", metavar="INPUT", help="Videos, stills, or folders of them.")
    parser.add_argument("--output", type=Path, required=True, help="The .safetensors checkpoint to write.")
    parser.add_argument("--steps", type=int, default=1500, help="Training steps. Default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="Seed for the random choices. Default: %(default)s")
    add_options(parser, ModelChoice)


def run(arguments: Namespace) -> None:
    if arguments.steps < 1 or arguments.seed < 0:
        raise InputError("--steps must be at least 1, and --seed at least 0")
    check_checkpoint_name(arguments.output)
    check_writable(arguments.output.parent)
    loaded = load_model(arguments.model, arguments.weights)
    place = Place.find()
    snippets = Snippets(arguments.inputs, loaded.model.config.input_size)
    scratch = arguments.output.with_name(f".{arguments.output.name}.fitting")
    fitted = fit_flow(loaded, snippets, arguments.steps, arguments.seed, place, loaded.model, scratch)
    if not place.leads:
        return
    fitted.save(arguments.output, self_contained=False)  # now, so that a failure below loses no fitting
    images = sample_images(arguments.inputs, CALIBRATION_IMAGES)
    measured = calibrate(fitted.model, tqdm(images, "calibrating INT8", unit="image", disable=None))
    # The frozen layers keep the ranges that they had, so results on stills do not change.
    kept = {key: limits for key, limits in loaded.calibration.items() if not key.startswith("propagator.")}
    fitted.calibration = measured | kept
    fitted.save(arguments.output, self_contained=False)
    shutil.rmtree(scratch)
    print(f"wrote {arguments.output}; use it with model:={arguments.output}")
