"""One camera's result topics."""

from collections.abc import Callable

from rclpy.node import Node
from sensor_msgs.msg import Image as ImageMessage
from std_msgs.msg import Header

from instseg_ros.core.images import Image
from instseg_ros.core.instances import Instances
from instseg_ros.io.drawing import draw_instances
from instseg_ros.msg import InstanceArray
from instseg_ros.ros.images import to_message
from instseg_ros.ros.messages import encode_instances

_PICTURES: dict[str, Callable[[Image, Instances], Image]] = {
    "instance_image": lambda _, found: found.instance_image() if found.track_ids is None else found.track_image(),
    "class_image": lambda _, found: found.class_image(),
    "overlay": draw_instances,
}


class Outputs:
    def __init__(self, node: Node, name: str) -> None:
        self._instances = node.create_publisher(InstanceArray, f"~/{name}", 10)
        self._pictures = {name: node.create_publisher(ImageMessage, f"~/{name}", 1) for name in _PICTURES}

    @property
    def are_wanted(self) -> bool:
        return any(each.get_subscription_count() for each in (self._instances, *self._pictures.values()))

    def publish(self, instances: Instances, header: Header) -> InstanceArray:
        self._instances.publish(message := encode_instances(instances, header))
        return message

    def publish_pictures(self, bgr: Image, instances: Instances, header: Header) -> None:
        for name, publisher in self._pictures.items():
            if publisher.get_subscription_count():
                publisher.publish(to_message(_PICTURES[name](bgr, instances), header))
