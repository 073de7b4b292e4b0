"""Everything that ties a node to one camera: its subscriptions, result topics and diagnostics."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from instseg_ros.core.errors import InputError
from instseg_ros.core.images import Image
from instseg_ros.core.instances import Instances
from instseg_ros.io.sensors import seconds, to_bgr
from instseg_ros.msg import InstanceArray
from instseg_ros.ros.health import TRANSPORT_CURE, Health
from instseg_ros.ros.lifecycle import ManagedNode
from instseg_ros.ros.locating import Locating
from instseg_ros.ros.outputs import Outputs
from instseg_ros.ros.pairing import Arrival, Pair
from instseg_ros.ros.subscription import IMAGES, Subscription


class Opened(NamedTuple):
    """A frame that is being worked on."""

    arrival: Arrival
    started: float
    bgr: Image
    pair: Pair | None


class Link:
    def __init__(self, node: ManagedNode, camera: str, results: str, on_image: Callable[[Arrival], None]) -> None:
        self._node, self._on_image = node, on_image
        self.prefix = prefix = f"{camera}/" if camera else ""
        self.health = health = Health(node, camera, self._problems)
        self._outputs = Outputs(node, f"~/{prefix}", results)
        self._images = Subscription(
            node, f"{prefix}image", IMAGES, self._receive, on_loss=lambda count: health.count("frames_lost", count)
        )
        self.topic = self._images.topic
        self._locating = Locating(node, prefix, self.topic, health)

    @property
    def is_wanted(self) -> bool:
        return self._outputs.are_wanted or self._locating.topics.are_wanted

    def open(self, arrival: Arrival) -> Opened:
        return Opened(arrival, time.monotonic(), to_bgr(arrival.message), self._locating.expect(arrival))

    def publish(self, frame: Opened, instances: Instances) -> InstanceArray | InputError:
        if not self._node.is_active:
            self.health.count("frames_idle")
            return InputError("the node is inactive")
        header = frame.arrival.message.header
        result = self._outputs.publish(header, instances)
        if frame.pair:
            frame.pair.instances = instances
            self._locating.publish()
        self._outputs.publish_others(header, instances, frame.bgr)
        self.health.processed(instances.keyframe, frame.started, frame.arrival.received)
        return result

    def give_up(self, error: Exception) -> None:
        """The node lives on, and publishes nothing that could pass for an empty scene."""
        self.health.not_processed(error)
        self._locating.publish()

    def _receive(self, message: Any) -> None:
        if isinstance(message, InputError):
            self.health.received(0)
            self.health.not_processed(message)
            return
        self.health.received(seconds(message.header.stamp))
        self._locating.saw(arrival := Arrival(message, time.monotonic()))
        self._on_image(arrival)

    def _problems(self) -> Iterator[str]:
        if not self.health.recently("frames_received"):
            yield self._images.problem or f"{self.topic} has a publisher, but no image arrives; {TRANSPORT_CURE}"
        yield from self._locating.problems()
