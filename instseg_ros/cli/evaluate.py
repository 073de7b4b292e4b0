"""`instseg evaluate`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from instseg_ros.cli.options import add_segmenter_options, make_segmenter
from instseg_ros.core.errors import InputError, ModelError
from instseg_ros.core.settings import Selection
from instseg_ros.evaluation.coco_ap import evaluate_coco
from instseg_ros.evaluation.propagation import evaluate_propagation, without_warping
from instseg_ros.io.writing import write_json
from instseg_ros.models.loading import load_model


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "annotations",
        type=Path,
        help="A COCO instances file, for AP (where --score-threshold is 0 unless given); or a folder of mask "
        "sequences as in DAVIS, for the accuracy of keyframe propagation.",
    )
    parser.add_argument("--images", type=Path, required=True, help="The folder of images, or of image sequences.")
    parser.add_argument("--json", type=Path, help="Also write the scores to this file.")
    add_segmenter_options(parser)
    parser.set_defaults(score_threshold=None)


def run(arguments: Namespace) -> None:
    for path in (arguments.annotations, arguments.images):
        if not path.exists():
            raise InputError(f"{path} does not exist")
    is_video = arguments.annotations.is_dir()
    if arguments.score_threshold is None:
        arguments.score_threshold = Selection().score_threshold if is_video else 0.0
    loaded = load_model(arguments.model, arguments.weights)
    if is_video and loaded.model.warp_limit is None:
        raise ModelError("the checkpoint has no flow weights, so there is no propagation to evaluate")
    segmenter = make_segmenter(arguments, loaded)
    if is_video:
        arguments.backend, arguments.precision = segmenter.backend, segmenter.precision
        unwarped = make_segmenter(arguments, without_warping(loaded))
        scores = evaluate_propagation(
            segmenter, unwarped, arguments.annotations, arguments.images, arguments.keyframe_interval
        )
    else:
        scores = evaluate_coco(segmenter, arguments.annotations, arguments.images)
    report = {"backend": segmenter.backend, "precision": segmenter.precision} | {
        name: round(score, 2) for name, score in scores.items()
    }
    for name, value in report.items():
        print(f"{name:20}{value}")
    if arguments.json:
        write_json(arguments.json, report)
