"""`instseg segment`."""

import sys
import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from instseg_ros.cli.options import add_segmenter_options, make_segmenter
from instseg_ros.core.errors import InputError
from instseg_ros.core.instances import Instances
from instseg_ros.io.coco import result_records
from instseg_ros.io.drawing import draw_instances
from instseg_ros.io.frames import IMAGE_SUFFIXES, Video, find_files, is_bag, is_video, read_image
from instseg_ros.io.writing import json_list_writer, video_writer, write_image
from instseg_ros.pipeline.segmenter import Segmenter
from instseg_ros.pipeline.stream import Stream

if TYPE_CHECKING:
    from instseg_ros.cli.segment_bag import BagJob

Record = Callable[[Instances, int, dict[str, Any]], None]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", type=Path, help="An image, a folder of images, a video or a bag.")
    parser.add_argument("--output", type=Path, required=True, help="The folder for results.json and overlays.")
    parser.add_argument("--no-overlays", action="store_true", help="Write results.json alone.")
    parser.add_argument("--topic", nargs="+", default=[], help="A bag's image topics. Default: all but depth.")
    parser.add_argument("--write-bag", action="store_true", help="For a bag, also write OUTPUT/results_bag.")
    add_segmenter_options(parser)


def run(arguments: Namespace) -> None:
    source, output = arguments.input, arguments.output
    overlays = None if arguments.no_overlays else output / "overlays"
    if source.resolve().is_relative_to((output / "overlays").resolve()):
        raise InputError(f"the overlays would overwrite {source}; choose another --output")
    video = Video.open(source) if is_video(source) else None
    bag = _bag_job(arguments)
    files = [] if video or bag else find_files([source], IMAGE_SUFFIXES)
    segmenter = make_segmenter(arguments)
    category_ids = dict(enumerate(segmenter.config.category_ids or range(1, len(segmenter.class_names) + 1)))
    found: Counter[str] = Counter()
    frames, unreadable, started = 0, 0, time.perf_counter()

    with json_list_writer(output / "results.json") as append:

        def record(instances: Instances, image_id: int, extra: dict[str, Any]) -> None:
            nonlocal frames
            frames += 1
            found.update(instances.names)
            for result in result_records(instances, image_id, category_ids):
                append(extra | result)

        if bag:
            unreadable = bag.run(segmenter, overlays, record)
        elif video:
            _segment_video(segmenter.stream(arguments.keyframe_interval), video, overlays, record)
        else:
            # An earlier run's overlays are not input, even when they lie inside the input folder.
            earlier = (output / "overlays").resolve()
            files = [file for file in files if not file.resolve().is_relative_to(earlier)]
            unreadable = _segment_images(
                segmenter, files, source if source.is_dir() else source.parent, overlays, record
            )
        if not frames:
            raise InputError("no image could be read")

    summary = ", ".join(f"{count} {name}" for name, count in found.most_common(8)) or "nothing"
    milliseconds = 1000 * (time.perf_counter() - started) / frames
    print(f"{frames} frames at {milliseconds:.1f} ms each; found {summary}; wrote {output / 'results.json'}")
    if unreadable:
        kind = "frames" if bag else "files"
        raise InputError(f"{unreadable} of {frames + unreadable} {kind} could not be read; the rest are in the results")


def _bag_job(arguments: Namespace) -> "BagJob | None":
    if is_bag(arguments.input):
        from instseg_ros.cli.segment_bag import BagJob  # its libraries are slow to import

        return BagJob(arguments)
    if arguments.topic or arguments.write_bag:
        raise InputError(f"--topic and --write-bag are for bags, and {arguments.input} is not one")
    return None


def _segment_video(stream: Stream, video: Video, overlays: Path | None, record: Record) -> None:
    with ExitStack() as stack:
        write = None
        for index, frame in enumerate(tqdm(video.frames(), total=video.length, unit="frame", disable=None)):
            instances = stream(frame, index / video.rate)
            record(instances, index, {"keyframe": instances.keyframe})
            if overlays:
                target = overlays / f"{video.path.stem}.mp4"
                write = write or stack.enter_context(video_writer(target, video.rate, instances.image_size))
                write(draw_instances(frame, instances))


def _segment_images(segmenter: Segmenter, files: list[Path], root: Path, overlays: Path | None, record: Record) -> int:
    """Return how many files could not be read."""
    # COCO names each file after its id. Other files are numbered in order.
    numbers = [int(file.stem) for file in files if file.stem.isdecimal()]
    image_ids = numbers if len(set(numbers)) == len(files) else range(len(files))
    unreadable = 0
    for file, image_id in zip(tqdm(files, unit="image", disable=None), image_ids, strict=True):
        try:
            image = read_image(file)
        except InputError as error:
            tqdm.write(str(error), sys.stderr)
            unreadable += 1
            continue
        name, instances = file.relative_to(root).as_posix(), segmenter(image)
        record(instances, image_id, {"file_name": name})
        if overlays:
            write_image(overlays / f"{name}.jpg", draw_instances(image, instances))
    return unreadable
