"""What the launch files share."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from launch import Action, LaunchContext
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from instseg_ros.core.config import StrictModel
from instseg_ros.core.errors import InputError
from instseg_ros.core.files import CONFIG
from instseg_ros.core.settings import NodeSettings, TrackerNodeSettings, validate
from instseg_ros.core.transport import large_image_transport

_INPUTS = {
    "image": "The camera's raw or compressed topic.",
    "depth": "Depth that is registered to the image, for 3D.",
    "camera_info": "The image's calibration, if it is not beside the image's topic.",
}


def segmentation_node(name: str, ends_launch: bool = False, prefix: str = "") -> list[Action]:
    """`prefix` goes before the names of its own arguments, where it is a launch file's second node."""
    return _configured_node(name, "instseg-node", NodeSettings, ends_launch, prefix)


def tracker_node(name: str) -> list[Action]:
    return _configured_node(name, "instseg-tracker-node", TrackerNodeSettings, False, "")


def _remappings(arguments: Mapping[str, str], cameras: Sequence[str]) -> Iterator[tuple[str, str]]:
    for name in _INPUTS:
        if arguments[f"{name}_topic"] not in ("", name):
            topics = [each.strip() for each in arguments[f"{name}_topic"].split(",")]
            sources = [f"{camera}/{name}" for camera in cameras] or [name]
            if len(topics) != len(sources):
                raise InputError(
                    f"{name}_topic has {len(topics)} topics, but the cameras argument calls for {len(sources)}"
                )
            yield from ((source, topic) for source, topic in zip(sources, topics, strict=True) if topic)


def _configured_node(
    name: str, executable: str, kind: type[StrictModel], ends_launch: bool, prefix: str
) -> list[Action]:
    """Configured by config/NAME.yaml, then `params_file`, then any launch arguments that are given."""
    fields = kind.model_fields

    def make(context: LaunchContext) -> list[Node]:
        arguments = context.launch_configurations
        files = [CONFIG / f"{name}.yaml"]
        if arguments[f"{prefix}params_file"]:
            files.append(Path(arguments[f"{prefix}params_file"]).expanduser())
            if not files[-1].is_file():  # launch_ros would only warn, and run on defaults
                raise InputError(f"params_file {files[-1]} does not exist")
        given = {key: arguments[prefix + key] for key in fields if arguments[prefix + key]}
        typed = validate(kind, given).model_dump(include=set(given), mode="json")
        # Without a type, launch_ros would read text such as "on" or "1" as YAML.
        values = {
            key: ParameterValue(value, value_type=str) if isinstance(value, str) else value
            for key, value in typed.items()
        }
        if arguments["use_sim_time"]:
            values["use_sim_time"] = ParameterValue(LaunchConfiguration("use_sim_time"), value_type=bool)
        node = Node(
            package="instseg_ros",
            executable=executable,
            name=name,
            namespace=arguments["namespace"] or None,
            parameters=[*files, values],
            remappings=list(_remappings(arguments, typed.get("cameras") or ())),
            additional_env=large_image_transport(context.environment),
            output="screen",
            on_exit=Shutdown() if ends_launch else None,
        )
        return [node]

    return [
        *(
            DeclareLaunchArgument(
                f"{name}_topic", default_value=name, description=f"{what} With cameras, one for each."
            )
            for name, what in _INPUTS.items()
        ),
        DeclareLaunchArgument("namespace", default_value="", description="The node's namespace."),
        DeclareLaunchArgument(f"{prefix}params_file", default_value="", description="A ROS parameter file."),
        DeclareLaunchArgument("use_sim_time", default_value="", description="true to follow /clock."),
        *(
            DeclareLaunchArgument(prefix + key, default_value="", description=field.description)
            for key, field in fields.items()
        ),
        OpaqueFunction(function=make),
    ]
