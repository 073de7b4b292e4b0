"""A subscription that follows whatever the camera publishes."""

import logging
from collections.abc import Callable
from typing import NamedTuple

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CompressedImage, Image

from instseg_ros.ros.runtime import steady_timer

_log = logging.getLogger(__name__)
_TYPES = {"sensor_msgs/msg/Image": Image, "sensor_msgs/msg/CompressedImage": CompressedImage}
_CHECK_PERIOD = 0.25


class _Source(NamedTuple):
    topic: str
    type_name: str
    reliable: bool


class CameraSubscription:
    """Subscribes once a camera appears, with its message type and reliability, and again if those change."""

    def __init__(self, node: Node, reliability: str, callback: Callable[[Image | CompressedImage], None]) -> None:
        self._node, self._reliability, self._callback = node, reliability, callback
        self.topic = node.resolve_topic_name("image")
        self.problem: str | None = f"nothing publishes {self.topic}"
        self._source: _Source | None = None
        self._subscription = None
        steady_timer(node, _CHECK_PERIOD, self._follow)

    def _follow(self) -> None:
        source = self._find_source()
        if source is None or source == self._source:
            return
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
        policy = ReliabilityPolicy.RELIABLE if source.reliable else ReliabilityPolicy.BEST_EFFORT
        # Given by its own name where possible, because a resolved name would be remapped a second time.
        name = "image" if source.topic == self.topic else source.topic
        qos = QoSProfile(depth=1, reliability=policy)
        self._subscription = self._node.create_subscription(_TYPES[source.type_name], name, self._callback, qos)
        self._source = source
        _log.info("reading %s (%s, %s)", source.topic, source.type_name, policy.name.lower())

    def _find_source(self) -> _Source | None:
        self.problem = f"nothing publishes {self.topic}"
        for topic in (self.topic, f"{self.topic}/compressed"):
            publishers = self._node.get_publishers_info_by_topic(topic)
            if not (cameras := [each for each in publishers if each.topic_type in _TYPES]):
                if publishers:
                    self.problem = f"{topic} carries {publishers[0].topic_type}, not images"
                continue
            # Reliable loses fewer large images, but receives nothing from a best-effort camera.
            offered = all(each.qos_profile.reliability == ReliabilityPolicy.RELIABLE for each in cameras)
            reliable = offered if self._reliability == "auto" else self._reliability == "reliable"
            self.problem = f"{topic} is best-effort; set reliability to auto" if reliable and not offered else None
            return _Source(topic, min(each.topic_type for each in cameras), reliable)
        return None
