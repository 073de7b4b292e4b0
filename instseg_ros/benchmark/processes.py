"""What needs a process of its own: start-up, memory, the command line and ROS."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from instseg_ros.benchmark.python_api import BLOCK, LARGEST
from instseg_ros.benchmark.scenes import SIZES, Case, Footage
from instseg_ros.benchmark.timings import Report
from instseg_ros.core.errors import InstsegError
from instseg_ros.core.transport import THIS_MACHINE_ONLY, large_image_transport
from instseg_ros.io.writing import video_writer
from instseg_ros.pipeline.compilation import REFERENCE

Settings = dict[str, Any]
PLAIN = {"backend": REFERENCE, "precision": "fp32", "keyframe_interval": 1}
_FIRST_RESULT = """
import json, sys, time, numpy
from instseg_ros import Segmenter
Segmenter(**json.loads(sys.argv[1]))(numpy.zeros((480, 640, 3), "uint8"))
print(time.time())
"""


def _run(arguments: list[str], **environment: str) -> str:
    """Return the last line that a Python process prints."""
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise InstsegError(f"a timed process failed: {done.stderr.strip()[-500:]}")
    return done.stdout.splitlines()[-1]


def time_start_up(settings: Settings) -> Report:
    """Seconds from starting Python to the first result, with no engines cached and then with them."""

    def start(settings: Settings, cache: str) -> float:
        options = {name: value for name, value in settings.items() if name != "keyframe_interval"}
        started = time.time()
        return float(_run(["-c", _FIRST_RESULT, json.dumps(options)], INSTSEG_CACHE=cache)) - started

    with tempfile.TemporaryDirectory() as cache:
        cold = start(settings, cache)
        warm, plain = (sorted(start(each, cache) for _ in range(3))[1] for each in (settings, settings | PLAIN))
    return {"cold": cold, "warm": warm, "plain": plain}


def measure_memory(settings: Settings, clip: Path) -> Report:
    """Peak resident megabytes while serving. Only Linux lets a process leave its start-up out of that."""
    if sys.platform != "linux":
        return {}
    return {
        str(case): {
            name: float(_run(["-m", "instseg_ros.benchmark.memory", json.dumps([each, str(clip), case])]))
            for name, each in (("chosen", settings), ("plain", settings | PLAIN))
        }
        for case in (Case(), LARGEST)
    }


def time_command_line(settings: Settings, footage: Footage, rounds: int) -> Report:
    """`instseg segment` on a video: reading it, segmenting, and writing results and an overlay video."""
    report: Report = {}
    with tempfile.TemporaryDirectory() as folder:
        video = Path(folder) / "input.mp4"
        for case in (Case(), Case("1080p")):
            for name, each, stride in (("chosen", settings, 1), ("plain", settings | PLAIN, BLOCK)):
                with video_writer(video, 25, SIZES[case.size][::-1]) as write:
                    for index in range(0, rounds * BLOCK, stride):
                        write(footage.frame(case, index))
                options = [f"--{option.replace('_', '-')}={value}" for option, value in each.items()]
                line = _run(["-m", "instseg_ros.cli.main", "segment", str(video), "--output", folder, *options])
                report.setdefault(str(case), {})[name] = {"mean": float(re.findall(r"at ([\d.]+) ms", line)[0])}
    return report


def time_ros(settings: Settings, clip: Path, rounds: int) -> Report:
    if not find_spec("rclpy"):
        return {}
    job = json.dumps([settings, str(clip), rounds])
    return json.loads(_run(["-m", "instseg_ros.ros.round_trip", job], **large_image_transport(), **THIS_MACHINE_ONLY))
