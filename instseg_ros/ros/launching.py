"""What the launch files share."""

from pathlib import Path

from launch import Action, LaunchContext
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from instseg_ros.core.errors import InputError
from instseg_ros.core.files import CONFIG
from instseg_ros.core.settings import NodeSettings, validate


def segmentation_node(name: str, ends_launch: bool = False) -> list[Action]:
    """The node, configured by config/NAME.yaml, then `params_file`, then any launch arguments that are given."""
    fields = NodeSettings.model_fields

    def make(context: LaunchContext) -> list[Node]:
        arguments = context.launch_configurations
        files = [CONFIG / f"{name}.yaml"]
        if arguments["params_file"]:
            files.append(Path(arguments["params_file"]).expanduser())
            if not files[-1].is_file():  # launch_ros would only warn, and run on defaults
                raise InputError(f"params_file {files[-1]} does not exist")
        given = {key: arguments[key] for key in fields if arguments[key]}
        typed = validate(NodeSettings, given).model_dump(include=set(given), mode="json")
        # Without a type, launch_ros would read text such as "on" or "1" as YAML.
        values = {
            key: ParameterValue(value, value_type=str) if isinstance(value, str) else value
            for key, value in typed.items()
        }
        if arguments["use_sim_time"]:
            values["use_sim_time"] = ParameterValue(LaunchConfiguration("use_sim_time"), value_type=bool)
        node = Node(
            package="instseg_ros",
            executable="instseg-node",
            name=name,
            namespace=arguments["namespace"] or None,
            parameters=[*files, values],
            remappings=[("image", arguments["image_topic"])],
            output="screen",
            on_exit=Shutdown() if ends_launch else None,
        )
        return [node]

    return [
        DeclareLaunchArgument(
            "image_topic", default_value="image", description="The camera's raw or compressed topic."
        ),
        DeclareLaunchArgument("namespace", default_value="", description="The node's namespace."),
        DeclareLaunchArgument("params_file", default_value="", description="A ROS parameter file."),
        DeclareLaunchArgument("use_sim_time", default_value="", description="true to follow /clock."),
        *(DeclareLaunchArgument(key, default_value="", description=field.description) for key, field in fields.items()),
        OpaqueFunction(function=make),
    ]
