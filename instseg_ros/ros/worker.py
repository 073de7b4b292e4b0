"""A thread for slow work, so that services, parameters and diagnostics answer meanwhile."""

import threading
from collections import deque
from collections.abc import Callable, Hashable

Job = Callable[[], None]
_PATIENCE = 3.0  # seconds; `ros2 launch` waits five before it sends SIGTERM


class Worker:
    """Takes turns between the newest job of each source and queued requests. Jobs must not raise."""

    def __init__(self) -> None:
        self._newest: dict[Hashable, Job] = {}
        self._requests: deque[Job] = deque()
        self._stopping = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="worker")
        self._thread.start()

    def offer(self, source: Hashable, job: Job) -> bool:
        """Return whether this replaced a job that was still waiting. It takes that one's place in the queue."""
        with self._changed:
            replaced, self._newest[source] = source in self._newest, job
            self._changed.notify()
        return replaced

    def add_request(self, job: Job) -> None:
        with self._changed:
            self._requests.append(job)
            self._changed.notify()

    def stop(self) -> None:
        """A job that is building engines can take minutes, and is not waited for."""
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join(_PATIENCE)

    def _run(self) -> None:
        while not self._stopping:
            self._take_turn()

    def _take_turn(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._newest or self._requests or self._stopping)
            newest = self._newest.pop(next(iter(self._newest))) if self._newest else None
            request = self._requests.popleft() if self._requests else None
        for job in filter(None, (newest, request)):
            if not self._stopping:
                job()
