"""`instseg-node`: serves any segmentation model."""

from instseg_ros.core.process import begin_node_process


def main() -> int:
    begin_node_process()
    from instseg_ros.ros.lifecycle import run_managed
    from instseg_ros.ros.segmentation import Segmentation

    return run_managed("yolactedge", Segmentation)


if __name__ == "__main__":
    raise SystemExit(main())
