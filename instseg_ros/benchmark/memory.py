"""Run as a process: serves one case, and prints the peak resident megabytes of doing so."""

import json
import re
import sys
from pathlib import Path

from instseg_ros.benchmark.python_api import BLOCK, Player
from instseg_ros.benchmark.scenes import Case, Footage
from instseg_ros.pipeline.segmenter import Segmenter


def main() -> None:
    settings, clip, case = json.loads(sys.argv[1])
    interval = settings.pop("keyframe_interval")
    player = Player(Segmenter(**settings), Case(*case), Footage(Path(clip)), interval, False)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    player.play(range(BLOCK if interval > 1 else 2))
    print(int(re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) / 1024)


if __name__ == "__main__":
    main()
