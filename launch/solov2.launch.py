"""SOLOv2 on a camera: ros2 launch instseg_ros solov2.launch.py image_topic:=/camera/image_raw"""

from launch import LaunchDescription

from instseg_ros.ros.launching import segmentation_node


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription(segmentation_node("solov2"))
