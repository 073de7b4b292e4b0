"""A file played as a camera, the YolactEdge node, and a viewer that records the overlay."""

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, SetEnvironmentVariable, Shutdown
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from instseg_ros.core.transport import THIS_MACHINE_ONLY, large_image_transport
from instseg_ros.ros.launching import segmentation_node


def _demo_node(name: str, parameter: str) -> Node:
    return Node(
        package="instseg_ros",
        executable=f"instseg-{name}",
        namespace=LaunchConfiguration("namespace"),
        parameters=[{parameter: ParameterValue(LaunchConfiguration(parameter), value_type=str)}],
        remappings=[("image", LaunchConfiguration("image_topic"))],
        additional_env=large_image_transport(),
        output="screen",
        on_exit=Shutdown(),
    )


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription(
        [
            DeclareLaunchArgument("input", default_value="", description="Footage. Empty plays the sample clip."),
            DeclareLaunchArgument("output", default_value="demo_output/overlay.mp4", description="The video to write."),
            *(SetEnvironmentVariable(name, value) for name, value in THIS_MACHINE_ONLY.items()),
            *segmentation_node("yolactedge", ends_launch=True),
            _demo_node("camera", "input"),
            _demo_node("viewer", "output"),
        ]
    )
