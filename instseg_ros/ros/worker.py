"""The thread that runs the model, so that services, parameters and diagnostics answer meanwhile."""

import threading
from collections import deque
from collections.abc import Callable

Job = Callable[[], None]


class Worker:
    """Takes turns between the newest camera frame and queued requests. Jobs must not raise."""

    def __init__(self) -> None:
        self._frame: Job | None = None
        self._requests: deque[Job] = deque()
        self._stopping = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="inference")
        self._thread.start()

    def offer_frame(self, job: Job) -> bool:
        """Return whether this replaced a frame that was still waiting."""
        with self._changed:
            replaced, self._frame = self._frame is not None, job
            self._changed.notify()
        return replaced

    def add_request(self, job: Job) -> None:
        with self._changed:
            self._requests.append(job)
            self._changed.notify()

    def stop(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        while not self._stopping:
            with self._changed:
                self._changed.wait_for(lambda: self._frame or self._requests or self._stopping)
                jobs = self._frame, self._requests.popleft() if self._requests else None
                self._frame = None
            for job in filter(None, jobs):
                job()
