"""Counting what happens to each of a camera's frames, and explaining trouble in /diagnostics and the log."""

import logging
import re
import statistics
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue

from instseg_ros.core.errors import InputError
from instseg_ros.core.transport import LARGE_IMAGE_PROFILE
from instseg_ros.ros.lifecycle import ManagedNode
from instseg_ros.ros.runtime import steady_timer

_log = logging.getLogger(__name__)
_FRAMES = ("received", "processed", "propagated", "dropped", "idle", "refused", "failed", "lost")
_COUNTS = (*(f"frames_{event}" for event in _FRAMES), "depth_paired", "depth_unpaired", "depth_refused")
WINDOW = 5.0  # seconds over which rates are taken and a fault stays on show
_MAX_SKEW = 1.0  # seconds between a stamp and its arrival
_MAX_LOSS = 0.1
TRANSPORT_CURE = f"with Fast DDS, start the camera with FASTRTPS_DEFAULT_PROFILES_FILE={LARGE_IMAGE_PROFILE}"


class _Timing(NamedTuple):
    finished: float
    compute: float
    age: float


class Health:
    def __init__(self, node: ManagedNode, camera: str, problems: Callable[[], Iterable[str]]) -> None:
        self.facts: dict[str, str] = {}
        self._node, self._camera, self._other_problems = node, camera, problems
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()
        self._earlier_counts: deque[Counter[str]] = deque([Counter()], round(WINDOW))
        self._last_seen: dict[str, float] = {}
        self._causes: dict[str, str] = {}
        self._logged: dict[str, float] = {}
        self._timings: deque[_Timing] = deque(maxlen=200)
        self._active_since = time.monotonic()
        self._lag = 0.0  # from the last stamp to its arrival
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        steady_timer(node, 1.0, self._publish)

    def count(self, event: str, times: int = 1) -> None:
        with self._lock:
            self._counts[event] += times
            self._last_seen[event] = time.monotonic()

    def recently(self, event: str) -> bool:
        return event in self._last_seen and time.monotonic() - self._last_seen[event] < WINDOW

    def received(self, stamp: float) -> None:
        self._lag = self._now() - stamp if stamp else 0.0
        self.count("frames_received")

    def processed(self, keyframe: bool, started: float, received: float) -> None:
        now = time.monotonic()
        age = now - received + (self._lag if 0 < self._lag < _MAX_SKEW else 0)
        with self._lock:
            self._timings.append(_Timing(now, now - started, age))
        self.count("frames_processed")
        if not keyframe:
            self.count("frames_propagated")

    def fault(self, event: str, cause: str) -> None:
        self._causes[event] = cause
        self.count(event)

    def not_processed(self, error: Exception) -> None:
        """A frame was refused for its own fault, or failed through ours."""
        event = "refused" if isinstance(error, InputError) else "failed"
        self.fault(f"frames_{event}", f"frame {event}: {error}")

    def _now(self) -> float:
        return float(self._node.get_clock().now().nanoseconds * 1e-9)

    def _problems(self, change: Counter[str]) -> Iterator[tuple[str, str]]:
        """The worst first, each with a name for its kind."""
        faults = ("frames_failed", "frames_refused", "depth_refused")
        yield from ((event, self._causes[event]) for event in faults if self.recently(event))
        yield from ((re.sub(r"[-+]?[\d.]+", "", cause), cause) for cause in self._other_problems())
        lost, sent = change["frames_lost"], change["frames_lost"] + change["frames_received"]
        if lost > max(_MAX_LOSS * sent, 2):
            yield "lost", f"{lost / sent:.0%} of frames are lost in transport; {TRANSPORT_CURE}"
        if not self.recently("frames_received") or abs(self._lag) < _MAX_SKEW:
            return
        if not self._now():
            yield "clock", "use_sim_time is set, but nothing publishes /clock; play the bag with --clock"
        else:
            side = "behind" if self._lag > 0 else "ahead of"
            cure = "set use_sim_time for a bag or a simulator, or synchronise the machines' clocks"
            yield "skew", f"image stamps are {abs(self._lag):.1f} s {side} this node's clock; {cure}"

    def _verdict(self, change: Counter[str]) -> tuple[bytes, str]:
        now = time.monotonic()
        if not self._node.is_active:
            self._active_since = now
            return DiagnosticStatus.OK, "inactive"
        problems = dict(self._problems(change))
        # One line each time that a problem comes, but none for what is only not ready yet.
        self._logged = {kind: seen for kind, seen in self._logged.items() if now - seen < WINDOW}
        for kind, cause in problems.items():
            if kind in self._causes or now - self._active_since > WINDOW:
                if kind not in self._logged:
                    level = logging.ERROR if kind == "frames_failed" else logging.WARNING
                    _log.log(level, "%s", f"{self._camera}: {cause}" if self._camera else cause)
                self._logged[kind] = now
        if problems:
            level_of_worst = DiagnosticStatus.ERROR if "frames_failed" in problems else DiagnosticStatus.WARN
            return level_of_worst, ". ".join(problems.values())
        return DiagnosticStatus.OK, "running" if self.recently(
            "frames_processed"
        ) else "idle: no output has a subscriber"

    def _publish(self) -> None:
        with self._lock:
            recent = [timing for timing in self._timings if time.monotonic() - timing.finished < WINDOW]
            counts = self._counts.copy()
        values = {"model": self._node.settings.model} | self.facts | {event: str(counts[event]) for event in _COUNTS}
        span = recent[-1].finished - recent[0].finished if recent else 0
        values["rate_hz"] = f"{(len(recent) - 1) / span if span else 0:.1f}"
        if recent:
            values["compute_ms"] = f"{1000 * statistics.median(timing.compute for timing in recent):.1f}"
            values["result_age_ms"] = f"{1000 * statistics.median(timing.age for timing in recent):.1f}"
        level, message = self._verdict(counts - self._earlier_counts[0])
        self._earlier_counts.append(counts)
        status = DiagnosticStatus(
            level=level,
            name=f"{self._node.get_fully_qualified_name()}/{self._camera}".rstrip("/"),
            message=message,
            hardware_id=self.facts.get("backend", ""),
            values=[KeyValue(key=key, value=value) for key, value in values.items()],
        )
        report = DiagnosticArray(status=[status])
        report.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(report)
