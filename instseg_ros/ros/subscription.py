"""A subscription that follows whatever a camera publishes."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from instseg_ros.core.errors import InputError
from instseg_ros.ros.lifecycle import ManagedNode
from instseg_ros.ros.runtime import steady_timer

try:
    from rclpy.event_handler import SubscriptionEventCallbacks
except ImportError:  # Humble
    from rclpy.qos_event import SubscriptionEventCallbacks

_log = logging.getLogger(__name__)
_CHECK_PERIOD = 0.25


class Kind(NamedTuple):
    what: str
    types: tuple[type, ...]
    suffixes: tuple[str, ...] = ("",)  # where to look for it, in order
    queue: int = 1


IMAGES = Kind("images", (Image, CompressedImage), ("", "/compressed"))
DEPTH = Kind("depth images", (Image, CompressedImage), ("", "/compressedDepth"), 4)
CALIBRATION = Kind("CameraInfo", (CameraInfo,))


class _Source(NamedTuple):
    topic: str
    message_type: type
    reliable: bool
    latched: bool


class Subscription:
    """Subscribes once a publisher appears, with its message type and QoS, and again if those change.

    `callback` gets each message, or an InputError in place of one that cannot be read.
    """

    def __init__(
        self,
        node: ManagedNode,
        name: str,
        kind: Kind,
        callback: Callable[[Any], None],
        is_wanted: Callable[[], bool] = lambda: True,
        on_loss: Callable[[int], None] = lambda _: None,
    ) -> None:
        self._node, self._name, self._kind, self._callback, self._is_wanted = node, name, kind, callback, is_wanted
        self._events = SubscriptionEventCallbacks(message_lost=lambda status: on_loss(status.total_count_change))
        self._types = {f"sensor_msgs/msg/{each.__name__}": each for each in kind.types}
        self.topic = node.resolve_topic_name(name)
        self.problem: str | None = f"nothing publishes {self.topic}"
        self._source: _Source | None = None
        self._subscription = None
        steady_timer(node, _CHECK_PERIOD, self._follow)

    def _follow(self) -> None:
        source = (self._find_source() or self._source) if self._node.is_active and self._is_wanted() else None
        if source == self._source:
            return
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
        self._source, self._subscription = source, None
        if source is None:
            return
        policy = ReliabilityPolicy.RELIABLE if source.reliable else ReliabilityPolicy.BEST_EFFORT
        durability = DurabilityPolicy.TRANSIENT_LOCAL if source.latched else DurabilityPolicy.VOLATILE
        self._subscription = self._node.create_subscription(
            source.message_type,
            self._name if source.topic == self.topic else source.topic,  # a resolved name would be remapped again
            lambda content: self._callback(_read(content, source.message_type)),
            QoSProfile(depth=self._kind.queue, reliability=policy, durability=durability),
            event_callbacks=self._events,
            raw=True,  # or a damaged message would go uncounted
        )
        _log.info("reading %s (%s, %s)", source.topic, source.message_type.__name__, policy.name.lower())

    def _find_source(self) -> _Source | None:
        self.problem = f"nothing publishes {self.topic}"
        for topic in (self.topic + suffix for suffix in self._kind.suffixes):
            publishers = self._node.get_publishers_info_by_topic(topic)
            if not (cameras := [each for each in publishers if each.topic_type in self._types]):
                if publishers:
                    self.problem = f"{topic} carries {publishers[0].topic_type}, not {self._kind.what}"
                continue
            # Reliable loses fewer large images, but receives nothing from a best-effort camera.
            offered = all(each.qos_profile.reliability == ReliabilityPolicy.RELIABLE for each in cameras)
            reliability = self._node.settings.reliability
            reliable = offered if reliability == "auto" else reliability == "reliable"
            self.problem = f"{topic} is best-effort; set reliability to auto" if reliable and not offered else None
            # A calibration may be sent only once. An old image is of no use.
            keeps = all(each.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL for each in cameras)
            message_type = self._types[min(each.topic_type for each in cameras)]
            return _Source(topic, message_type, reliable, keeps and self._kind is CALIBRATION)
        return None


def _read(content: bytes, message_type: type) -> Any:
    try:
        return deserialize_message(content, message_type)
    except (RuntimeError, ValueError, MemoryError):
        return InputError(f"its {len(content)} bytes are not a whole {message_type.__name__} message")
