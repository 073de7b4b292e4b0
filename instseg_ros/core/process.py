"""Process-wide settings for our own executables. Importing the library changes none of them."""

import ctypes
import os
import platform
import signal

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_process() -> None:
    """Call before importing OpenCV or the hub client."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "8")  # our own message names the file
    # Our child processes must not import from the working folder, where a checkout would hide the package.
    os.environ.setdefault("PYTHONSAFEPATH", "1")
    if platform.libc_ver()[0] == "glibc":
        # Reuse freed frame-sized blocks instead of faulting in new pages for each frame.
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def begin_node_process() -> None:
    """Call before a node's imports. An exception amid those can crash them, and there is nothing yet to put away."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os._exit(0))
    tune_process()
