"""`instseg doctor`."""

import platform
import shutil
import subprocess
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from importlib.metadata import version

import torch

from instseg_ros import __version__
from instseg_ros.backends.openvino_backend import import_openvino
from instseg_ros.backends.tensorrt_backend import import_tensorrt
from instseg_ros.core.errors import BackendError, InstsegError
from instseg_ros.core.files import cache_folder, check_writable
from instseg_ros.core.settings import BackendChoice, ModelChoice, add_options, read_options
from instseg_ros.io.frames import read_image
from instseg_ros.models.registry import model_class
from instseg_ros.pipeline.probe import PROBE_PHOTO
from instseg_ros.pipeline.segmenter import Segmenter


def add_arguments(parser: ArgumentParser) -> None:
    add_options(parser, ModelChoice, BackendChoice)


def run(arguments: Namespace) -> None:
    print(f"instseg_ros {__version__}, Python {platform.python_version()}, torch {torch.__version__}")
    optional: dict[str, Callable[[], str]] = {
        "GPU": _gpu,
        "TensorRT": lambda: "{0.__name__} {0.__version__}".format(import_tensorrt()),
        "OpenVINO": lambda: import_openvino().get_version(),
        "SAM 2.1": _sam,
        "ROS 2": _ros,
        "cache": _cache,
    }
    for name, check in optional.items():
        _report(name, check, "no")
    if not _report("model", partial(_model, arguments), "FAIL"):
        raise InstsegError("the model does not run")


def _report(name: str, check: Callable[[], str], failure: str) -> bool:
    try:
        verdict, detail = "ok", check()
    except (InstsegError, OSError) as error:
        verdict, detail = failure, str(error)
    print(f"{verdict:5}{name:10}{detail}", flush=True)
    return verdict == "ok"


def _gpu() -> str:
    if torch.cuda.is_available():
        return "{}, compute capability {}.{}".format(torch.cuda.get_device_name(), *torch.cuda.get_device_capability())
    if torch.version.cuda is None:
        raise BackendError("this build of torch has no CUDA support")
    raise BackendError(
        f"torch (CUDA {torch.version.cuda}) sees none; if there is one, check nvidia-smi and the driver's version"
    )


def _sam() -> str:
    model_class("sam2")
    return f"transformers {version('transformers')}"


def _ros() -> str:
    # In a process of its own, because a broken ROS library can crash the one that loads it.
    code = "import instseg_ros.ros.images, instseg_ros.ros.messages, rclpy"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    if done.returncode:
        raise InstsegError(f"the nodes cannot start: {done.stderr.strip().rpartition(chr(10))[2]}")
    return "rclpy and our messages load" + (
        "" if shutil.which("ros2") else "; no `ros2` command, so run `instseg-node`"
    )


def _cache() -> str:
    folder = cache_folder()
    check_writable(folder)
    return f"{folder}, {shutil.disk_usage(folder).free >> 30} GiB free"


def _model(arguments: Namespace) -> str:
    segmenter = Segmenter(**read_options(arguments, ModelChoice, BackendChoice))
    photo = read_image(PROBE_PHOTO)
    segmenter(photo)
    started = time.perf_counter()
    found = ", ".join(segmenter(photo).names) or "nothing"
    milliseconds = 1000 * (time.perf_counter() - started)
    return f"{segmenter.backend} {segmenter.precision} found {found} in a portrait, in {milliseconds:.0f} ms"
