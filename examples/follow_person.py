"""Publishes `cmd_vel` to follow the nearest person seen at the start, and nobody else. See docs/robots.md."""

import math
import signal
import time

import rclpy
from geometry_msgs.msg import Twist

from instseg_ros.msg import Object3DArray

DISTANCE, MAX_SPEED, PATIENCE = 1.5, 0.5, 0.5  # m, m/s, s


class Follower:
    def __init__(self) -> None:
        self.person, self.seen, self.command = 0, 0.0, Twist()

    def on_objects(self, message: Object3DArray) -> None:
        people = {
            each.id: each.centroid for each in message.objects if each.class_name == "person" and each.point_count
        }
        self.person = self.person or min(people, key=lambda number: people[number].z, default=0)
        if place := people.get(self.person):
            self.seen = time.monotonic()
            self.command.linear.x = min(max(place.z - DISTANCE, 0.0), MAX_SPEED)
            self.command.angular.z = -math.atan2(place.x, place.z)  # the camera's x points right; a turn, left

    def drive(self) -> None:
        wheels.publish(self.command if time.monotonic() - self.seen < PATIENCE else Twist())


rclpy.init(signal_handler_options=rclpy.SignalHandlerOptions.NO)  # its own would leave no way to stop the wheels
signal.signal(signal.SIGTERM, signal.default_int_handler)
node = rclpy.create_node("follow_person")
follower, wheels = Follower(), node.create_publisher(Twist, "cmd_vel", 1)
node.create_subscription(Object3DArray, "yolactedge/objects", follower.on_objects, 1)
node.create_timer(0.05, follower.drive)
try:
    rclpy.spin(node)
except KeyboardInterrupt:
    pass
finally:
    wheels.publish(Twist())
