"""`make demo`: the processes of demo.launch.py, for machines with no `ros2 launch`."""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import suppress

from instseg_ros.core.errors import InstsegError
from instseg_ros.core.transport import THIS_MACHINE_ONLY, large_image_transport
from instseg_ros.ros.camera import footage


def start_process(module: str, namespace: str, **parameters: object) -> "subprocess.Popen[bytes]":
    """Start one of our nodes, with DDS kept on this machine."""
    command = [sys.executable, "-m", f"instseg_ros.ros.{module}", "--ros-args", "-r", f"__ns:={namespace}"]
    for name, value in parameters.items():
        command += ["-p", f"{name}:={json.dumps(value, ensure_ascii=False)}"]  # quoted, or it would be read as YAML
    quiet = {"RCUTILS_CONSOLE_OUTPUT_FORMAT": f"[{module}] {{message}}"}
    return subprocess.Popen(command, env=quiet | dict(os.environ) | large_image_transport() | THIS_MACHINE_ONLY)


def main() -> int:
    parser = argparse.ArgumentParser(description="Play footage through a camera, the node and a viewer.")
    parser.add_argument("input", nargs="?", default="", help="a video, an image or a folder of images")
    parser.add_argument("--output", default="demo_output/overlay.mp4")
    parser.add_argument("--track", action="store_true", help="seed the tracker with what is detected")
    arguments = parser.parse_args()
    namespace = f"/demo_{os.getpid()}"
    processes = [
        start_process("camera", namespace, input=arguments.input, listeners=1 + arguments.track),
        start_process("node", namespace),
        start_process("viewer", namespace, output=arguments.output, track=arguments.track),
    ]
    try:
        if arguments.track:
            with suppress(InstsegError):  # the camera says why, and ends the demo
                height, width = next(footage(arguments.input)[0]).shape[:2]
                processes.append(start_process("tracker_node", namespace, image_height=height, image_width=width))
        with suppress(KeyboardInterrupt):
            while all(process.poll() is None for process in processes):
                time.sleep(0.1)
    finally:
        for process in processes:
            process.terminate()
    return int(any([process.wait() for process in processes]))  # noqa: C419 (all must be waited for)


if __name__ == "__main__":
    raise SystemExit(main())
