"""Publishes `static_depth`: raw depth with no readings on moving things. See docs/robots.md."""

from collections import deque

import numpy as np
import rclpy
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image

from instseg_ros.io.sensors import seconds, to_mask

TOLERANCE = 0.02  # s
depths: deque[Image] = deque(maxlen=30)


def on_mask(mask: Image) -> None:
    for depth in depths:
        if abs(seconds(depth.header.stamp) - seconds(mask.header.stamp)) <= TOLERANCE:
            rows = np.frombuffer(depth.data, np.uint8).reshape(depth.height, depth.step)
            moving = to_mask(mask).repeat(4 if depth.encoding == "32FC1" else 2, 1)
            rows[:, : moving.shape[1]][moving] = 0  # no reading, in either unit
            static.publish(depth)
            return


rclpy.init()
node = rclpy.create_node("mask_for_mapping")
static = node.create_publisher(Image, "static_depth", 1)
node.create_subscription(Image, "depth", lambda depth: depths.append(depth), qos_profile_sensor_data)
node.create_subscription(Image, "yolactedge/mask", on_mask, 1)
try:
    rclpy.spin(node)
except (KeyboardInterrupt, Exception):
    if rclpy.ok():  # otherwise a signal ended ROS under a callback
        raise
