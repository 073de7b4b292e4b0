"""The project's speed targets, judged from a report."""

from collections.abc import Iterator
from typing import NamedTuple

from instseg_ros.benchmark.python_api import EIGHT_CAMERAS, FEW, LARGEST, MANY
from instseg_ros.benchmark.scenes import Case
from instseg_ros.benchmark.timings import Report

_TORCH = "torch fp32"


class Target(NamedTuple):
    measure: str
    value: float
    bound: float
    at_least: bool = False

    @property
    def met(self) -> bool:
        return self.value >= self.bound if self.at_least else self.value <= self.bound


def judge(report: Report, authors_ms: float | None = None) -> Iterator[Target]:
    """Only what the report measured is judged."""
    usual, plain = str(Case()), report.get("plain", _TORCH)

    def mean(case: Case, path: str = "chosen") -> float:
        return report["python"][str(case)][path]["mean"]

    if report["on_gpu"]:
        yield Target("GPU: ms a frame (the bound is for an H100)", mean(Case()), 1.2)
        yield Target("GPU: frames a second, eight cameras", 1000 / mean(EIGHT_CAMERAS), 2500, at_least=True)
    elif plain == _TORCH:
        yield Target("CPU: times faster than plain torch fp32", mean(Case(), "plain") / mean(Case()), 8, at_least=True)
    if authors_ms:
        yield Target("times faster than the authors' code", authors_ms / mean(Case()), 10, at_least=True)
    if choices := report.get("accuracy"):
        yield Target("mask AP lost", choices[plain]["mask_ap"] - choices[report["chosen"]]["mask_ap"], 1)
    if (ros := report.get("ros")) and not report["on_gpu"]:
        yield Target(
            "ROS over the Python call, %", 100 * (ros[usual]["chosen"]["mean"] / ros[usual]["python"]["mean"] - 1), 5
        )
    yield Target("1080p against 640x480", mean(Case("1080p")) / mean(Case()), 1.25)
    yield Target("100 instances against 5", mean(MANY) / mean(FEW), 1.25)
    for kind, times in report["python"][usual]["chosen"]["kinds"].items():
        yield Target(f"p99 against the median, {kind}", times["p99"] / times["median"], 1.5)
    if memory := report.get("memory"):
        yield Target("more MB at 4K with 100 instances", memory[str(LARGEST)]["chosen"] - memory[usual]["chosen"], 500)
    if (start := report.get("start_up")) and not report["chosen"].startswith("torch"):  # torch builds no engine
        yield Target("warm start against cold", start["warm"] / start["cold"], 0.2)
