"""Publishes `grasp`, the pose of the nearest part in a bin. See docs/robots.md."""

import rclpy
from geometry_msgs.msg import PoseStamped

from instseg_ros.msg import Object3DArray

MIN_VALID_SHARE = 0.5  # shiny and dark parts leave holes in depth


def on_objects(message: Object3DArray) -> None:
    parts = [each for each in message.objects if each.point_count and each.valid_share >= MIN_VALID_SHARE]
    if parts:
        top = min(parts, key=lambda each: each.centroid.z)
        grasp = PoseStamped(header=message.header)  # transform it with tf2 at this stamp, not at the present time
        grasp.pose.position, grasp.pose.orientation = top.centroid, top.box_pose.orientation
        grasps.publish(grasp)
        report = f"{top.class_name} {top.id}: {1000 * top.box_size.y:.0f} mm wide, {top.centroid.z:.3f} m away"
        node.get_logger().info(report, throttle_duration_sec=1)


rclpy.init()
node = rclpy.create_node("pick_parts")
grasps = node.create_publisher(PoseStamped, "grasp", 1)
node.create_subscription(Object3DArray, "yolactedge/objects", on_objects, 1)
try:
    rclpy.spin(node)
except (KeyboardInterrupt, Exception):
    if rclpy.ok():  # otherwise a signal ended ROS under a callback
        raise
