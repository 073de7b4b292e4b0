"""Counting what happens to each frame, for /diagnostics and the log."""

import logging
import statistics
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from instseg_ros.core.errors import InputError
from instseg_ros.ros.runtime import steady_timer

_log = logging.getLogger(__name__)
_COUNTS = ("received", "processed", "propagated", "dropped", "idle", "refused", "failed")
_WINDOW = 5.0  # seconds over which rates are taken and a fault stays on show


class _Timing(NamedTuple):
    finished: float
    compute: float
    age: float


class Health:
    def __init__(self, node: Node, facts: dict[str, str], camera_problem: Callable[[], str | None]) -> None:
        self._node, self._facts, self._camera_problem = node, facts, camera_problem
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()
        self._last_seen: dict[str, float] = {}
        self._last_logged: dict[str, float] = {}
        self._causes: dict[str, str] = {}
        self._timings: deque[_Timing] = deque(maxlen=200)
        self._started = time.monotonic()
        self._silence: str | None = None
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        steady_timer(node, 1.0, self._publish)

    def count(self, event: str) -> None:
        with self._lock:
            self._counts[event] += 1
            self._last_seen[event] = time.monotonic()

    def processed(self, keyframe: bool, started: float, stamp: float, received: float) -> None:
        now = time.monotonic()
        age = self._node.get_clock().now().nanoseconds * 1e-9 - stamp if stamp else now - received
        with self._lock:
            self._timings.append(_Timing(now, now - started, age))
        self.count("processed")
        if not keyframe:
            self.count("propagated")

    def lost(self, error: Exception) -> None:
        """A frame was refused for its own fault, or failed through ours."""
        event, level = ("refused", logging.WARNING) if isinstance(error, InputError) else ("failed", logging.ERROR)
        self._causes[event] = f"frame {event}: {error}"
        self.count(event)
        if time.monotonic() - self._last_logged.get(event, -_WINDOW) >= _WINDOW:
            self._last_logged[event] = time.monotonic()
            _log.log(level, "%s", self._causes[event])

    def _recently(self, event: str) -> bool:
        return event in self._last_seen and time.monotonic() - self._last_seen[event] < _WINDOW

    def _verdict(self) -> tuple[bytes, str]:
        silence = None if self._recently("received") else self._camera_problem() or "the camera sends no images"
        if silence != self._silence and time.monotonic() - self._started > _WINDOW:
            self._silence = silence
            if silence:
                _log.warning("waiting for images: %s", silence)
        if self._recently("failed"):
            return DiagnosticStatus.ERROR, self._causes["failed"]
        if self._recently("refused"):
            return DiagnosticStatus.WARN, self._causes["refused"]
        if silence:
            return DiagnosticStatus.WARN, silence
        return DiagnosticStatus.OK, "running" if self._recently("processed") else "idle: no output has a subscriber"

    def _publish(self) -> None:
        with self._lock:
            recent = [timing for timing in self._timings if time.monotonic() - timing.finished < _WINDOW]
            values = self._facts | {f"frames_{event}": str(self._counts[event]) for event in _COUNTS}
        span = recent[-1].finished - recent[0].finished if recent else 0
        values["rate_hz"] = f"{(len(recent) - 1) / span if span else 0:.1f}"
        if recent:
            values["compute_ms"] = f"{1000 * statistics.median(timing.compute for timing in recent):.1f}"
            values["result_age_ms"] = f"{1000 * statistics.median(timing.age for timing in recent):.1f}"
        level, message = self._verdict()
        status = DiagnosticStatus(
            level=level,
            name=self._node.get_fully_qualified_name(),
            message=message,
            hardware_id=self._facts["backend"],
            values=[KeyValue(key=key, value=value) for key, value in values.items()],
        )
        report = DiagnosticArray(status=[status])
        report.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(report)
