"""`instseg-node`: serves any segmentation model."""

from contextlib import ExitStack

from rclpy.node import Node

from instseg_ros.ros.runtime import run_node


def _start(node: Node, resources: ExitStack) -> object:
    from instseg_ros.ros.segmentation import Segmentation  # here, so that Ctrl-C is clean while torch loads

    return Segmentation(node, resources)


def main() -> int:
    return run_node("yolactedge", _start)


if __name__ == "__main__":
    raise SystemExit(main())
