"""`instseg evaluate`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from instseg_ros.cli.options import add_segmenter_options, make_segmenter, make_tracker
from instseg_ros.core.errors import InputError, ModelError
from instseg_ros.core.settings import Selection, TrackerChoice, Tracking, add_options
from instseg_ros.evaluation.coco_ap import evaluate_coco
from instseg_ros.evaluation.panoptic import evaluate_panoptic, is_panoptic
from instseg_ros.evaluation.propagation import evaluate_propagation, without_warping
from instseg_ros.evaluation.tracking import evaluate_tracking
from instseg_ros.io.sequences import Sequence, pair_sequences
from instseg_ros.io.writing import write_json
from instseg_ros.models.base import Model
from instseg_ros.models.loading import LoadedModel, load_model

Report = dict[str, Any]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "annotations",
        type=Path,
        help="A COCO file, for AP or PQ (where --score-threshold is 0 unless given); or a folder of mask "
        "sequences as in DAVIS, for a tracker's J&F or the accuracy of keyframe propagation (both, with no --model).",
    )
    parser.add_argument("--images", type=Path, required=True, help="The folder of images, or of image sequences.")
    parser.add_argument("--json", type=Path, help="Also write the scores to this file.")
    add_segmenter_options(parser)
    add_options(parser, Tracking)
    parser.set_defaults(score_threshold=None, model=None)


def run(arguments: Namespace) -> None:
    for path in (arguments.annotations, arguments.images):
        if not path.exists():
            raise InputError(f"{path} does not exist")
    sequences = pair_sequences(arguments.annotations, arguments.images) if arguments.annotations.is_dir() else []
    if arguments.score_threshold is None:
        arguments.score_threshold = Selection().score_threshold if sequences else 0.0
    loaded = load_model(arguments.model or "yolactedge", arguments.weights)
    if not sequences:
        segmenter = make_segmenter(arguments, loaded)
        report: Report = {"backend": segmenter.backend, "precision": segmenter.precision}
        evaluate = evaluate_panoptic if is_panoptic(arguments.annotations) else evaluate_coco
        report |= evaluate(segmenter, arguments.annotations, arguments.images)
    elif not isinstance(loaded.model, Model):
        report = _tracking(arguments, loaded, sequences)
    else:
        report = _propagation(arguments, loaded, sequences)
        if not (arguments.model or arguments.weights):
            report |= _tracking(arguments, load_model(TrackerChoice().model), sequences)
    report = {name: round(value, 2) if isinstance(value, float) else value for name, value in report.items()}
    for name, scores in report.get("sequences", {}).items():
        print(f"{name!r:20}J {scores['j']:5.1f}  F {scores['f']:5.1f}")
    for name in [name for name in report if not isinstance(report[name], dict)]:
        print(f"{name:20}{report[name]}")
    if arguments.json:
        write_json(arguments.json, report)


def _tracking(arguments: Namespace, loaded: LoadedModel, sequences: list[Sequence]) -> Report:
    tracker = make_tracker(arguments, next(sequences[0].frames())[1], loaded)
    return {"backend": tracker.backend, "precision": tracker.precision} | evaluate_tracking(tracker, sequences)


def _propagation(arguments: Namespace, loaded: LoadedModel, sequences: list[Sequence]) -> Report:
    segmenter = make_segmenter(arguments, loaded)
    if not segmenter.propagates:
        raise ModelError("the checkpoint has no flow weights, so there is no propagation to evaluate")
    arguments.backend, arguments.precision = segmenter.backend, segmenter.precision
    unwarped = make_segmenter(arguments, without_warping(loaded))
    scores = evaluate_propagation(segmenter, unwarped, sequences, arguments.keyframe_interval)
    return {"backend": segmenter.backend, "precision": segmenter.precision} | scores
