"""`instseg benchmark`."""

import os
import platform
from argparse import ArgumentParser, Namespace
from pathlib import Path

import torch

from instseg_ros.benchmark import processes
from instseg_ros.benchmark.accuracy import measure_choices, plot_choices
from instseg_ros.benchmark.python_api import time_python_api
from instseg_ros.benchmark.scenes import Footage
from instseg_ros.benchmark.targets import judge
from instseg_ros.benchmark.timings import Report
from instseg_ros.benchmark.tracking import judge_tracking, measure_growth, time_tracking
from instseg_ros.core.errors import InputError, InstsegError
from instseg_ros.core.settings import BackendChoice, ModelChoice, Streaming, add_options, read_options
from instseg_ros.io.coco import read_dataset
from instseg_ros.io.sample import sample_clip
from instseg_ros.io.writing import write_json
from instseg_ros.models.loading import LoadedModel, load_model
from instseg_ros.models.tracking import TrackerModel
from instseg_ros.pipeline.compilation import REFERENCE
from instseg_ros.pipeline.segmenter import Segmenter
from instseg_ros.pipeline.tracker import Tracker

_PARTS = ("cli", "ros", "start-up", "memory")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", type=Path, nargs="?", help="A video. Default: the sample clip.")
    parser.add_argument("--rounds", type=int, default=10, help="Each is 25 frames a case. Default: %(default)s")
    parser.add_argument("--skip", nargs="+", choices=_PARTS, default=[], help="Parts to leave out.")
    parser.add_argument("--accuracy", type=Path, nargs=2, metavar=("COCO_JSON", "IMAGES"), help="Also measure mask AP.")
    parser.add_argument("--plot", type=Path, help="With --accuracy, draw it against speed.")
    parser.add_argument("--authors-ms", type=float, help="The authors' time for a frame on this machine, to compare.")
    parser.add_argument("--json", type=Path, help="Also write every figure to this file.")
    parser.add_argument("--check", action="store_true", help="Exit with an error if a target is missed.")
    add_options(parser, ModelChoice, BackendChoice, Streaming)


def run(arguments: Namespace) -> None:
    if arguments.rounds < 1:
        raise InputError("--rounds must be at least 1")
    if arguments.plot and not arguments.accuracy:
        raise InputError("--plot needs --accuracy")
    if arguments.accuracy:
        read_dataset(arguments.accuracy[0])  # a fault in it should not wait for the timing
    loaded = load_model(arguments.model, arguments.weights)
    if isinstance(loaded.model, TrackerModel):
        if arguments.accuracy:
            raise InputError("a tracker's accuracy comes from `instseg evaluate`")
        report = _measure_tracker(arguments, loaded)
        targets = list(judge_tracking(report))
    else:
        report = _measure(arguments, loaded)
        targets = list(judge(report, arguments.authors_ms))
    report["targets"] = [target._asdict() | {"met": target.met} for target in targets]
    _print(report)
    if arguments.json:
        write_json(arguments.json, report)
    if arguments.plot:
        plot_choices(report["accuracy"], report["machine"], arguments.plot)
    if arguments.check and (missed := [target.measure for target in targets if not target.met]):
        raise InstsegError(f"missed: {'; '.join(missed)}")


def _describe(chosen: Segmenter | Tracker, plain: Segmenter | Tracker) -> Report:
    return {
        "machine": torch.cuda.get_device_name() if chosen.is_on_gpu else f"{os.cpu_count()} {platform.machine()} cores",
        "chosen": f"{chosen.backend} {chosen.precision}",
        "plain": f"{plain.backend} {plain.precision}",
        "on_gpu": chosen.is_on_gpu,
    }


def _measure_tracker(arguments: Namespace, loaded: LoadedModel) -> Report:
    footage = Footage(arguments.input or sample_clip())
    chosen = Tracker(loaded, backend=arguments.backend, precision=arguments.precision)
    plain = Tracker(loaded, backend=REFERENCE, precision="fp32")
    report = _describe(chosen, plain) | {"python": time_tracking(chosen, plain, footage, arguments.rounds)}
    if "memory" not in arguments.skip:
        report["growth"] = measure_growth(chosen, footage, arguments.rounds)
    return report


def _measure(arguments: Namespace, loaded: LoadedModel) -> Report:
    settings = read_options(arguments, ModelChoice, BackendChoice, Streaming)
    clip, rounds = arguments.input or sample_clip(), arguments.rounds
    footage = Footage(clip)
    chosen = Segmenter(loaded, backend=arguments.backend, precision=arguments.precision)
    plain = Segmenter(loaded, backend=REFERENCE, precision="fp32")
    report = _describe(chosen, plain) | {
        "python": time_python_api(chosen, plain, footage, arguments.keyframe_interval, rounds)
    }
    parts = {
        "cli": lambda: processes.time_command_line(settings, footage, rounds),
        "ros": lambda: processes.time_ros(settings, clip, rounds),
        "start-up": lambda: processes.time_start_up(settings),
        "memory": lambda: processes.measure_memory(settings, clip),
    }
    for name in (name for name in _PARTS if name not in arguments.skip):
        print(f"measuring {name}", flush=True)
        report[name.replace("-", "_")] = parts[name]()
    if arguments.accuracy:
        report["accuracy"] = measure_choices(loaded, arguments.accuracy[0], arguments.accuracy[1], footage)
    return report


def _print(report: Report) -> None:
    print(f"\n{report['chosen']} against plain {report['plain']}, on {report['machine']}; ms a frame")
    for key, title in (("python", "Python API"), ("cli", "command line"), ("ros", "ROS, publish to receipt")):
        if key in report:
            print(f"\n{title:28}" + ("    mean  median     p99   plain   ratio" if report[key] else "not installed"))
        for case, paths in report.get(key, {}).items():
            ours, plain = paths["chosen"], paths["plain"]["mean"]
            figures = "".join(f"{ours[name]:8.1f}" if name in ours else " " * 8 for name in ("mean", "median", "p99"))
            parts = ", ".join(f"{name} {ms:.1f}" for name, ms in ours.get("parts", {}).items())
            parts += f"seeding {ours['seed']:.0f}" if "seed" in ours else ""
            print(f"  {case:26}{figures}{plain:8.1f}{plain / ours['mean']:7.1f}x  {parts}")
    print()
    if "start_up" in report:
        print(
            "start to first result: {cold:.1f} s cold, {warm:.1f} s warm, {plain:.1f} s plain".format(
                **report["start_up"]
            )
        )
    for case, peaks in report.get("memory", {}).items():
        print(f"peak memory, {case}: {peaks['chosen']:.0f} MB; plain {peaks['plain']:.0f} MB")
    for name, each in report.get("accuracy", {}).items():
        print(f"{name}: mask AP {each['mask_ap']:.2f}, box AP {each['box_ap']:.2f}, {each['ms']:.1f} ms in full")
    print()
    for target in report["targets"]:
        bound = f"{'at least' if target['at_least'] else 'at most'} {target['bound']:g}"
        print(f"{'met' if target['met'] else 'MISSED':8}{target['measure']:44}{target['value']:8.2f}  ({bound})")
