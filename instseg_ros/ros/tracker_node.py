"""`instseg-tracker-node`: follows the objects that it is given."""

from instseg_ros.core.process import begin_node_process


def main() -> int:
    begin_node_process()
    from instseg_ros.ros.lifecycle import run_managed
    from instseg_ros.ros.tracking import Tracking

    return run_managed("frtm", Tracking)


if __name__ == "__main__":
    raise SystemExit(main())
