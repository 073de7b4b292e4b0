"""Run as a process by `instseg benchmark`: times publish to receipt against nodes in other processes."""

import json
import os
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from sensor_msgs.msg import Image as ImageMessage
from std_msgs.msg import Header

from instseg_ros.benchmark.processes import PLAIN
from instseg_ros.benchmark.python_api import BLOCK
from instseg_ros.benchmark.scenes import SIZES, Case, Footage
from instseg_ros.benchmark.timings import Timings
from instseg_ros.core.errors import InstsegError
from instseg_ros.core.images import Image
from instseg_ros.core.process import tune_process
from instseg_ros.msg import InstanceArray
from instseg_ros.pipeline.segmenter import Segmenter
from instseg_ros.ros.demo import start_process
from instseg_ros.ros.images import to_message

_RESULT_TIMEOUT = 60.0


class _Remote:
    """A node in its own process, given one frame at a time."""

    def __init__(self, name: str, settings: dict[str, Any], resources: ExitStack) -> None:
        namespace = f"/benchmark_{os.getpid()}_{name}"
        process = resources.enter_context(start_process("node", namespace, **settings))
        resources.callback(process.terminate)
        self._node, self._executor = Node("camera", namespace=namespace), SingleThreadedExecutor()
        self._executor.add_node(self._node)
        self._results: list[InstanceArray] = []
        self._publisher = self._node.create_publisher(ImageMessage, "image", 1)
        self._node.create_subscription(InstanceArray, "yolactedge/instances", self._results.append, 1)
        while not self._publisher.get_subscription_count():
            if process.poll() is not None:
                raise InstsegError("the node did not start")
            time.sleep(0.1)
        time.sleep(1)  # for discovery in the other direction

    def time(self, frame: Image, timings: Timings) -> None:
        message = to_message(frame, Header(stamp=self._node.get_clock().now().to_msg()))
        started = time.perf_counter()
        self._publisher.publish(message)
        while not self._results:
            self._executor.spin_once(1)
            if time.perf_counter() - started > _RESULT_TIMEOUT:
                raise InstsegError(f"no result came for a {message.width}x{message.height} frame")
        seconds, result = time.perf_counter() - started, self._results.pop()
        timings.add(seconds, result.keyframe, len(result.instances))


def main() -> None:
    settings, clip, rounds = json.loads(sys.argv[1])
    tune_process()
    footage = Footage(Path(clip))
    segmenter = Segmenter(**{name: value for name, value in settings.items() if name != "keyframe_interval"})
    stream = segmenter.stream(settings["keyframe_interval"])
    report = {}
    rclpy.init()
    with ExitStack() as resources:
        chosen, plain = _Remote("chosen", settings, resources), _Remote("plain", settings | PLAIN, resources)
        for case in map(Case, SIZES):
            timings = {name: Timings() for name in ("chosen", "python", "plain")}
            for start in range(0, rounds * BLOCK, BLOCK if case == Case() else 3 * BLOCK):
                indices = range(start, start + BLOCK)
                for index in indices:
                    chosen.time(footage.frame(case, index), timings["chosen"])
                stream.reset()  # as the pause does to the node's stream
                for index in indices:
                    frame, started = footage.frame(case, index), time.perf_counter()
                    result = stream(frame)
                    timings["python"].add(time.perf_counter() - started, result.keyframe, len(result))
                plain.time(footage.frame(case, start + BLOCK // 2), timings["plain"])
            report[str(case)] = {name: each.summary() for name, each in timings.items()}
    print(json.dumps(report))


if __name__ == "__main__":
    main()
