"""One camera's 2D result topics."""

from collections.abc import Callable

import cv2
import numpy as np
from sensor_msgs.msg import Image as ImageMessage
from std_msgs.msg import Header

from instseg_ros.core.images import Image
from instseg_ros.core.instances import Instances
from instseg_ros.core.settings import Masking, find_class
from instseg_ros.io.drawing import draw_instances
from instseg_ros.msg import InstanceArray, Panoptic
from instseg_ros.ros import vision
from instseg_ros.ros.images import to_message
from instseg_ros.ros.lifecycle import ManagedNode
from instseg_ros.ros.messages import encode_instances, encode_panoptic
from instseg_ros.ros.topics import LazyTopics


def chosen_mask(instances: Instances, settings: Masking) -> Image:
    """255 on every object of the chosen classes, whichever owns the pixel in the label images."""
    mask = np.zeros(instances.image_size, np.uint8)
    for name, crop in zip(instances.names, instances.crops, strict=True):
        if not settings.mask_classes or find_class(name, settings.mask_classes):
            mask[crop.window][crop.pixels()] = 255
    grown = cv2.dilate(mask, np.ones((2 * settings.mask_margin + 1,) * 2, np.uint8))
    return cv2.bitwise_not(grown) if settings.mask_inverted else grown


class Outputs:
    def __init__(self, node: ManagedNode, prefix: str, name: str) -> None:
        def picture(draw: Callable[[Image, Instances], Image]) -> tuple[type, Callable[..., ImageMessage], int]:
            return ImageMessage, lambda header, found, bgr: to_message(draw(bgr, found), header), 1

        pictures = {
            "mask": picture(lambda _, found: chosen_mask(found, node.settings)),
            "instance_image": picture(lambda _, found: found.track_image()),
            "class_image": picture(lambda _, found: found.class_image()),
            "overlay": picture(draw_instances),
        }
        self._instances = node.create_publisher(InstanceArray, prefix + name, 10)
        self._others = LazyTopics(node, prefix, {**vision.FLAT, **pictures})
        self._panoptic = LazyTopics(node, prefix, {"panoptic": (Panoptic, encode_panoptic, 1)})

    @property
    def are_wanted(self) -> bool:
        return bool(self._instances.get_subscription_count()) or self._others.are_wanted or self._panoptic.are_wanted

    def publish(self, header: Header, instances: Instances) -> InstanceArray:
        self._instances.publish(message := encode_instances(instances, header))
        return message

    def publish_others(self, header: Header, instances: Instances, bgr: Image) -> None:
        self._others.publish(header, instances, bgr)
        if instances.segments is not None:
            self._panoptic.publish(instances, header)
