"""`instseg segment` on a bag."""

import re
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tqdm import tqdm

from instseg_ros.core.errors import InputError
from instseg_ros.core.images import Image
from instseg_ros.core.instances import Instances
from instseg_ros.io.bags import Bag, results_bag
from instseg_ros.io.drawing import draw_instances
from instseg_ros.io.sensors import is_depth, seconds, to_bgr
from instseg_ros.io.writing import video_writer
from instseg_ros.pipeline.segmenter import Segmenter

_OVERLAY_RATE = 30


class BagJob:
    def __init__(self, arguments: Namespace) -> None:
        self._arguments, self._bag = arguments, Bag(arguments.input)
        self._target = arguments.output / "results_bag"
        if arguments.write_bag and arguments.input.resolve().is_relative_to(self._target.resolve()):
            raise InputError(f"the results would overwrite {arguments.input}; choose another --output")
        self._topics = self._bag.choose_topics(arguments.topic)

    def run(
        self, segmenter: Segmenter, overlays: Path | None, record: Callable[[Instances, int, dict[str, Any]], None]
    ) -> int:
        """Return how many frames could not be read."""
        streams = {topic: segmenter.stream(self._arguments.keyframe_interval) for topic in self._topics}
        videos: dict[str, Callable[[Image], None]] = {}
        total, unreadable = sum(self._bag.image_counts[topic] for topic in streams), 0
        with ExitStack() as stack:
            write = stack.enter_context(results_bag(self._target)) if self._arguments.write_bag else None
            for index, recorded in enumerate(tqdm(self._bag.read(streams), total=total, unit="frame", disable=None)):
                topic = recorded.topic
                try:
                    message = recorded.message()
                    if is_depth(message) and not self._arguments.topic:
                        continue
                    bgr, stamp = to_bgr(message), message.header.stamp
                except InputError as error:
                    tqdm.write(f"cannot read {topic} at {recorded.nanoseconds / 1e9:.3f} s: {error}", sys.stderr)
                    unreadable += 1
                    continue
                instances = streams[topic](bgr, seconds(stamp) or recorded.nanoseconds / 1e9)
                when = {"sec": stamp.sec, "nanosec": stamp.nanosec}
                record(instances, index, {"topic": topic, "stamp": when, "keyframe": instances.keyframe})
                if write:
                    write(f"{topic}/instances", recorded.nanoseconds, message.header, instances)
                if overlays and topic not in videos:
                    name = re.sub(r"\W", ".", topic.strip("/"))  # a topic's name must not choose a folder
                    writer = video_writer(overlays / f"{name}.mp4", _OVERLAY_RATE, instances.image_size)
                    videos[topic] = stack.enter_context(writer)
                if overlays:
                    videos[topic](draw_instances(bgr, instances))
        return unreadable
