"""One camera's 3D work: depth and calibration in, objects out. It runs only while those have a subscriber."""

import re
import time
from collections.abc import Iterator
from typing import Any

from sensor_msgs.msg import CameraInfo

from instseg_ros.core.errors import InputError
from instseg_ros.io.depth import to_depth, to_lens
from instseg_ros.ros import geometry, vision
from instseg_ros.ros.health import TRANSPORT_CURE, WINDOW, Health
from instseg_ros.ros.lifecycle import ManagedNode
from instseg_ros.ros.pairing import Arrival, Pair, Pairing
from instseg_ros.ros.subscription import CALIBRATION, DEPTH, Subscription
from instseg_ros.ros.topics import LazyTopics
from instseg_ros.spatial.objects import locate


class Locating:
    def __init__(self, node: ManagedNode, camera: str, image_topic: str, health: Health) -> None:
        """`camera` is empty or ends in a slash."""
        self._node, self._health, self._pairing = node, health, Pairing()
        self.topics = LazyTopics(node, f"~/{camera}", {**geometry.SOLID, **vision.SOLID})
        image_topic = image_topic.removesuffix("/compressed")
        self._looks_rectified = bool(re.search(r"[/_]rect(ified)?([/_]|$)", image_topic))
        info_name = f"{camera}camera_info"
        if node.resolve_topic_name(info_name) == node.resolve_topic_name(info_name, only_expand=True):
            info_name = f"{image_topic.rpartition('/')[0]}/camera_info"  # where image_transport puts it
        self._depth = Subscription(node, f"{camera}depth", DEPTH, self._on_depth, lambda: self.topics.are_wanted)
        self._calibration = Subscription(node, info_name, CALIBRATION, self._on_info, lambda: self.topics.are_wanted)
        self._info: CameraInfo | None = None
        self._image_time, self._skew, self._depth_seen = 0.0, 0.0, -WINDOW

    def saw(self, image: Arrival) -> None:
        self._image_time = image.time

    def expect(self, image: Arrival) -> Pair | None:
        return self._pairing.expect(image, self._node.settings.depth_tolerance) if self.topics.are_wanted else None

    def publish(self) -> None:
        """Every result that has its depth by now. On the worker's thread."""
        pairs, unpaired = self._pairing.take(time.monotonic())
        if unpaired:
            self._health.count("depth_unpaired", unpaired)
        for pair in pairs:
            try:
                self._publish(pair)
            except Exception as error:  # 2D goes on, whatever is wrong with depth
                self._health.fault(
                    "depth_refused", f"no 3D from {self._depth.topic} and {self._calibration.topic}: {error}"
                )

    def problems(self) -> Iterator[str]:
        if not (self.topics.are_wanted and self._health.recently("frames_received")):
            return
        if time.monotonic() - self._depth_seen > WINDOW:
            yield f"no 3D: {self._depth.problem or f'nothing arrives on {self._depth.topic}; {TRANSPORT_CURE}'}"
        elif self._health.recently("depth_unpaired") and not self._health.recently("depth_paired"):
            yield (
                f"no 3D: stamps on {self._depth.topic} are {self._skew:+.2f} s from the image's; "
                "synchronise the two, or raise depth_tolerance"
            )
        if self._info is None:
            yield f"no 3D: waiting for CameraInfo on {self._calibration.topic}"

    def _on_depth(self, message: Any) -> None:
        self._depth_seen = time.monotonic()
        if isinstance(message, InputError):
            self._health.fault("depth_refused", f"no 3D from {self._depth.topic}: {message}")
            return
        depth = Arrival(message, self._depth_seen)
        self._skew = depth.time - self._image_time
        if self._pairing.add_depth(depth, self._node.settings.depth_tolerance):
            self._node.worker.offer(self, self.publish)

    def _on_info(self, message: Any) -> None:
        self._info = None if isinstance(message, InputError) else message

    def _publish(self, pair: Pair) -> None:
        assert pair.depth and pair.instances is not None
        settings, info, frame = self._node.settings, self._info, pair.depth.message.header.frame_id
        self._health.count("depth_paired")
        if info is None or not self._node.is_active:
            return
        if frame.lstrip("/") not in ("", pair.header.frame_id.lstrip("/"), settings.depth_frame.lstrip("/")):
            raise InputError(
                f"depth is in frame {frame[:80]!r} and the image in {pair.header.frame_id[:80]!r}; use depth that is "
                "registered to the image or, if this is, name its frame in depth_frame"
            )
        is_rectified = self._looks_rectified if settings.image_geometry == "auto" else settings.image_geometry != "raw"
        objects = locate(pair.instances, to_depth(pair.depth.message), to_lens(info, is_rectified), settings.max_points)
        self.topics.publish(pair.header, pair.instances, objects)
