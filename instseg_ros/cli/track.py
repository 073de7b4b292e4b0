"""`instseg track`."""

import time
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from tqdm import tqdm

from instseg_ros.cli.options import make_tracker
from instseg_ros.core.errors import InputError
from instseg_ros.core.files import check_writable
from instseg_ros.core.instances import TrackState
from instseg_ros.core.settings import BackendChoice, Seeding, TrackerChoice, Tracking, add_options
from instseg_ros.io.drawing import draw_instances
from instseg_ros.io.frames import Video, is_video
from instseg_ros.io.sequences import named_frames, read_labels, write_labels
from instseg_ros.io.writing import video_writer


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("frames", type=Path, metavar="FRAMES", help="A video, or a folder of frames.")
    seeds = parser.add_mutually_exclusive_group(required=True)
    seeds.add_argument("--seed", type=Path, metavar="PNG", help="The first frame's objects, each in its own value.")
    seeds.add_argument(
        "--box",
        type=float,
        nargs=4,
        action="append",
        metavar=("X1", "Y1", "X2", "Y2"),
        help="An object's box in the first frame. It may be repeated.",
    )
    seeds.add_argument(
        "--click",
        type=float,
        nargs="+",
        action="append",
        metavar="X Y",
        help="One or more points on an object in the first frame, for SAM. It may be repeated.",
    )
    parser.add_argument("--output", type=Path, required=True, help="The folder for one indexed PNG of each frame.")
    parser.add_argument("--overlay", type=Path, metavar="MP4", help="Also draw the tracks into this video.")
    add_options(parser, TrackerChoice, BackendChoice, Seeding, Tracking)


def run(arguments: Namespace) -> None:
    frames, output = named_frames(arguments.frames), arguments.output
    if output.resolve().is_relative_to(arguments.frames.resolve()):
        raise InputError(f"{output} is among the frames; give another --output")
    if arguments.overlay and arguments.overlay.resolve() == arguments.frames.resolve():
        raise InputError("--overlay would overwrite the input")
    if arguments.seed and output.resolve() == arguments.seed.resolve().parent:
        raise InputError(f"{output} holds the seed, and its masks would be overwritten; give another --output")
    name, first = next(frames)
    labels = read_labels(arguments.seed) if arguments.seed else np.zeros(first.shape[:2], np.uint8)
    check_writable(output)
    tracker = make_tracker(arguments, first, seed_model=arguments.seed_model)
    for number, box in enumerate(arguments.box or (), 1):
        labels[tracker.mask_in_box(first, box)] = number
    for number, clicks in enumerate(arguments.click or (), 1):
        labels[tracker.mask_at(first, clicks)] = number
    tracker.seed(first, labels)
    write_labels(output / f"{name}.png", labels)
    count, started = 0, time.perf_counter()
    lost: dict[int, str] = {}
    with ExitStack() as stack:
        rate = Video.open(arguments.frames).rate if is_video(arguments.frames) else 25
        record = arguments.overlay and stack.enter_context(video_writer(arguments.overlay, rate, first.shape[:2]))
        for name, frame in tqdm(frames, "tracking", unit="frame", disable=None):
            result, count = tracker(frame), count + 1
            write_labels(output / f"{name}.png", result.track_image().astype(np.uint8))
            lost = {number: name for number, state in tracker.states.items() if state == TrackState.LOST} | lost
            if record:
                record(draw_instances(frame, result))
    milliseconds = 1000 * (time.perf_counter() - started) / max(count, 1)
    print(f"wrote {count + 1} masks to {output}, at {milliseconds:.1f} ms a frame")
    for number, name in lost.items():
        print(f"track {number} was lost at frame {name}")
