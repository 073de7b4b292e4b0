"""The tracker on a camera: ros2 launch instseg_ros frtm.launch.py image_topic:=/camera/image_raw detector:=true"""

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, GroupAction
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration

from instseg_ros.ros.launching import segmentation_node, tracker_node


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription(
        [
            DeclareLaunchArgument("detector", default_value="false", description="true also starts YolactEdge."),
            *tracker_node("frtm"),
            GroupAction(
                segmentation_node("yolactedge", prefix="detector_"),
                condition=IfCondition(LaunchConfiguration("detector")),
            ),
        ]
    )
