"""`instseg-viewer`: prints what a segmentation node finds and how fast, and records its overlay."""

import statistics
from collections import Counter, deque
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from pydantic import Field
from rclpy.node import Node
from sensor_msgs.msg import Image as ImageMessage

from instseg_ros.core.config import StrictModel
from instseg_ros.core.errors import InstsegError
from instseg_ros.core.files import check_writable
from instseg_ros.core.images import Image
from instseg_ros.io.sensors import seconds, to_bgr
from instseg_ros.io.writing import video_writer
from instseg_ros.msg import Instance, InstanceArray
from instseg_ros.ros.parameters import declare_parameters
from instseg_ros.ros.picker import Picker
from instseg_ros.ros.runtime import run_node, steady_timer

_VIDEO_RATE = 25


class Parameters(StrictModel):
    output: str = Field("demo_output/overlay.mp4", description="The video to write.")
    track: bool = Field(False, description="Seed the tracker from the detections, and show its tracks instead.")


class Viewer:
    def __init__(self, node: Node, resources: ExitStack) -> None:
        self._node, self._resources = node, resources
        parameters = declare_parameters(node, Parameters)
        self._path = Path(parameters.output).expanduser()
        check_writable(self._path.parent)
        self._write: Callable[[Image], None] | None = None
        self._video_time = 0.0
        self._latest: list[str] = []
        self._fresh = 0
        self._kinds: Counter[bool] = Counter()
        self._delays: deque[float] = deque(maxlen=10_000)
        resources.callback(self._summarise)
        self._picker = Picker(node) if parameters.track else None
        source, results = ("frtm", "tracks") if parameters.track else ("yolactedge", "instances")
        node.create_subscription(InstanceArray, f"{source}/{results}", self._on_instances, 10)
        node.create_subscription(ImageMessage, f"{source}/overlay", self._on_overlay, 10)
        steady_timer(node, 1.0, self._print)

    def _on_instances(self, message: InstanceArray) -> None:
        self._delays.append(1000 * (self._node.get_clock().now().nanoseconds * 1e-9 - seconds(message.header.stamp)))
        self._latest = [each.class_name for each in message.instances if each.state == Instance.TRACKED]
        self._kinds[message.keyframe] += 1
        self._fresh += 1

    def _on_overlay(self, message: ImageMessage) -> None:
        frame, stamp = to_bgr(message), seconds(message.header.stamp)
        if self._write is None:
            self._write = self._resources.enter_context(video_writer(self._path, _VIDEO_RATE, frame.shape[:2]))
        if abs(stamp - self._video_time) > 2:  # the first frame, or a jump in time
            self._video_time = stamp
        while self._video_time <= stamp:  # repeats stand in for dropped frames, so the video keeps real time
            self._write(frame)
            self._video_time += 1 / _VIDEO_RATE

    def _print(self) -> None:
        if self._fresh:
            found = ", ".join(f"{count} {name}" for name, count in Counter(self._latest).most_common()) or "nothing"
            print(f"{self._fresh:3} frames/s  {self._delays[-1]:4.0f} ms from camera  {found}", flush=True)
            self._fresh = 0

    def _summarise(self) -> None:
        if self._write is None or not self._delays:
            raise InstsegError("no results arrived")
        propagated = "" if self._picker else f", {self._kinds[False]} of them propagated from a keyframe"
        print(
            f"{self._kinds.total()} results{propagated}; "
            f"median {statistics.median(self._delays):.0f} ms from camera to subscriber\nwrote {self._path}"
        )


def main() -> int:
    return run_node("viewer", Viewer)


if __name__ == "__main__":
    raise SystemExit(main())
