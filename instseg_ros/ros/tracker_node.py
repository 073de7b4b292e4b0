"""`instseg-tracker-node`: follows the objects that it is given."""

from contextlib import ExitStack

from rclpy.node import Node

from instseg_ros.ros.runtime import run_node


def _start(node: Node, resources: ExitStack) -> object:
    from instseg_ros.ros.tracking import Tracking  # here, so that Ctrl-C is clean while torch loads

    return Tracking(node, resources)


def main() -> int:
    return run_node("frtm", _start)


if __name__ == "__main__":
    raise SystemExit(main())
