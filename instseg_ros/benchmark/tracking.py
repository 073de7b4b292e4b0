"""A tracker's speed and memory through the Python API."""

import time
from collections.abc import Iterator

import numpy as np
import psutil
from tqdm import trange

from instseg_ros.benchmark.python_api import BLOCK
from instseg_ros.benchmark.scenes import Case, Footage
from instseg_ros.benchmark.targets import Target
from instseg_ros.benchmark.timings import Report, Timings
from instseg_ros.core.images import Image
from instseg_ros.core.instances import TrackState
from instseg_ros.pipeline.tracker import Tracker

ONE, FOUR = Case("480p", instances=1), Case("480p", instances=4)
_CASES = ONE, FOUR, *(Case(size, instances=1) for size in ("320x240", "1080p", "4K"))
_WARM_UP = 40  # frames, which fill the starter's memory
_MEMORY_FRAMES = 500  # for each round


class _Scene:
    """Patches of the clip that circle over its first frame, so that every object is there to be learnt all along."""

    def __init__(self, footage: Footage, case: Case) -> None:
        self._background = footage.frame(case, 0)
        self._side = len(self._background) // 4
        self._patches = [footage.frame(case, 40 * n)[self._side :, self._side :] for n in range(1, case.instances + 1)]

    def frame(self, index: int) -> tuple[Image, Image]:
        bgr, labels, side = self._background.copy(), np.zeros(self._background.shape[:2], np.uint8), self._side
        for number, patch in enumerate(self._patches):
            y = round(side * (0.5 + 2 * (number // 2) + 0.4 * np.sin(index / 9)))
            x = round(side * (0.8 + 2.4 * (number % 2) + 0.4 * np.cos(index / 9)))
            bgr[y : y + side, x : x + side], labels[y : y + side, x : x + side] = patch[:side, :side], number + 1
        return bgr, labels


def time_tracking(chosen: Tracker, plain: Tracker, footage: Footage, rounds: int) -> Report:
    """The two paths take turns on each case. Only frames in which every object is tracked count."""
    report = {}
    for case in _CASES:
        scene, timings = _Scene(footage, case), {"chosen": Timings(), "plain": Timings()}
        seconds = {"chosen": _seed(chosen, scene), "plain": _seed(plain, scene)}
        for index in range(_WARM_UP):
            chosen(scene.frame(index)[0])
        for turn in trange(rounds, desc=str(case), unit="round", disable=None):
            for index in range(BLOCK):
                _time(chosen, scene.frame(_WARM_UP + turn * BLOCK + index)[0], timings["chosen"])
            _time(plain, scene.frame(turn + 1)[0], timings["plain"])
        report[str(case)] = {name: each.summary() | {"seed": 1000 * seconds[name]} for name, each in timings.items()}
    return report


def _seed(tracker: Tracker, scene: _Scene) -> float:
    bgr, labels = scene.frame(0)
    tracker.reset()
    tracker.prepare(*labels.shape)
    started = time.perf_counter()
    tracker.seed(bgr, labels)
    return time.perf_counter() - started


def _time(tracker: Tracker, bgr: Image, timings: Timings) -> None:
    started = time.perf_counter()
    result = tracker(bgr)
    if set(result.states or ()) == {TrackState.TRACKED}:
        timings.add(time.perf_counter() - started, True, len(result))


def measure_growth(tracker: Tracker, footage: Footage, rounds: int) -> Report:
    """Resident megabytes after a tenth of a long run, and at its end."""
    scene, sizes, frames, tracked = _Scene(footage, ONE), [], rounds * _MEMORY_FRAMES, 0
    _seed(tracker, scene)
    for index in trange(frames, desc="memory", unit="frame", disable=None):
        tracked += tracker(scene.frame(index)[0]).states == [TrackState.TRACKED]
        if index in (frames // 10, frames - 1):
            sizes.append(psutil.Process().memory_info().rss / 2**20)
    return {"frames": frames, "tracked": tracked, "early": sizes[0], "late": sizes[1]}


def judge_tracking(report: Report) -> Iterator[Target]:
    one, four = (report["python"][str(case)]["chosen"] for case in (ONE, FOUR))
    yield Target(
        "times faster than plain torch fp32", report["python"][str(ONE)]["plain"]["mean"] / one["mean"], 3, True
    )
    yield Target("each further object adds, %", 100 * (four["mean"] / one["mean"] - 1) / 3, 40)
    yield Target("p99 against the median", max(each["p99"] / each["median"] for each in (one, four)), 2)
    yield Target("seeding, in frames", one["seed"] / one["mean"], 20)
    if growth := report.get("growth"):
        yield Target(
            f"memory growth over {growth['frames']} frames, %", 100 * (growth["late"] / growth["early"] - 1), 2
        )
