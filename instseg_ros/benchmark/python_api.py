"""The Python API, from a host frame to packed host masks."""

import time
from collections.abc import Sequence

from tqdm import trange

from instseg_ros.benchmark.scenes import SIZES, Case, Footage, select_for
from instseg_ros.benchmark.timings import Report, Timings
from instseg_ros.pipeline.segmenter import Segmenter

BLOCK = 25  # frames of the chosen path for each frame of the plain one, in a round
FEW, MANY = Case(scene="crowd", instances=5), Case(scene="crowd", instances=100)
LARGEST = MANY._replace(size="4K")
EIGHT_CAMERAS = Case(cameras=8)


def cases_for(segmenter: Segmenter) -> list[Case]:
    cases = [*map(Case, SIZES), Case(scene="empty"), FEW, MANY, LARGEST, Case(cameras=4)]
    return [*cases, EIGHT_CAMERAS] if segmenter.is_on_gpu else cases


class Player:
    """Feeds one case to one segmenter. Cameras are batched on a GPU, and take turns on a CPU."""

    def __init__(self, segmenter: Segmenter, case: Case, footage: Footage, interval: int, batched: bool) -> None:
        self._segmenter, self._case, self._footage = segmenter, case, footage
        self._threshold = segmenter.selection.score_threshold
        cameras = list(range(case.cameras))
        groups = [cameras] if batched else [[camera] for camera in cameras]
        self._streams = [(group, segmenter.batch_stream(interval)) for group in groups]
        self.timings = Timings()

    def play(self, indices: Sequence[int], timed: bool = True) -> None:
        ends = [self._footage.frame(self._case, index) for index in {indices[0], indices[-1]}]
        select_for(self._segmenter, self._case, ends, self._threshold)
        for index in indices:
            for cameras, stream in self._streams:
                frames = [self._footage.frame(self._case, index, camera) for camera in cameras]
                started = time.perf_counter()
                results = stream(frames)
                seconds = (time.perf_counter() - started) / len(frames)
                if timed:
                    parts = {name: each / len(frames) for name, each in stream.seconds.items()}
                    self.timings.add(seconds, results[0].keyframe, sum(map(len, results)) / len(frames), parts)
        self._segmenter.select(score_threshold=self._threshold, max_detections=100)


def time_python_api(chosen: Segmenter, plain: Segmenter, footage: Footage, interval: int, rounds: int) -> Report:
    """Every round plays every case on both paths, so that a slow spell of the machine weighs on all alike."""
    players = {
        case: (Player(chosen, case, footage, interval, chosen.is_on_gpu), Player(plain, case, footage, 1, False))
        for case in cases_for(chosen)
    }
    for index in trange(rounds, desc="Python API", unit="round", disable=None):
        for case, (ours, theirs) in players.items():
            length = BLOCK if chosen.is_on_gpu else BLOCK // case.cameras
            block = range(index * length, (index + 1) * length)
            if index == 0 or chosen.is_on_gpu:  # a GPU records its graphs again after other shapes have run
                ours.play(range(block.start - 10, block.start), timed=False)
            if index == 0 and plain.backend != "torch":  # each shape's first frame waits for an engine
                theirs.play([block.start], timed=False)
            ours.play(block)
            theirs.play([block[length // 2]])
    return {
        str(case): {"chosen": ours.timings.summary(), "plain": theirs.timings.summary()}
        for case, (ours, theirs) in players.items()
    }
