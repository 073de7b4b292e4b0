"""`make demo`: the three processes of demo.launch.py, for machines with no `ros2 launch`."""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import suppress

from instseg_ros.core.files import CONFIG

LARGE_IMAGE_TRANSPORT = {"FASTRTPS_DEFAULT_PROFILES_FILE": str(CONFIG / "fastdds_large_images.xml")}
THIS_MACHINE_ONLY = {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}


def _start(module: str, environment: dict[str, str], **parameters: str) -> "subprocess.Popen[bytes]":
    command = [sys.executable, "-m", f"instseg_ros.ros.{module}", "--ros-args", "-r", f"__ns:=/demo_{os.getpid()}"]
    for name, value in parameters.items():
        command += ["-p", f"{name}:={json.dumps(value, ensure_ascii=False)}"]  # quoted, or it would be read as YAML
    quiet = {"RCUTILS_CONSOLE_OUTPUT_FORMAT": f"[{module}] {{message}}"}
    return subprocess.Popen(command, env=environment | quiet | dict(os.environ) | THIS_MACHINE_ONLY)


def main() -> int:
    parser = argparse.ArgumentParser(description="Play footage through a camera, the node and a viewer.")
    parser.add_argument("input", nargs="?", default="", help="a video, an image or a folder of images")
    parser.add_argument("--output", default="demo_output/overlay.mp4")
    arguments = parser.parse_args()
    processes = [
        _start("camera", LARGE_IMAGE_TRANSPORT, input=arguments.input),
        _start("node", {}),
        _start("viewer", {}, output=arguments.output),
    ]
    try:
        with suppress(KeyboardInterrupt):
            while all(process.poll() is None for process in processes):
                time.sleep(0.1)
    finally:
        for process in processes:
            process.terminate()
    return int(any([process.wait() for process in processes]))  # noqa: C419 (all must be waited for)


if __name__ == "__main__":
    raise SystemExit(main())
