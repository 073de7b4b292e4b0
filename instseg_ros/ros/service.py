"""The ~/segment service."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from instseg_ros.core.errors import InputError
from instseg_ros.core.images import Image, check_size
from instseg_ros.core.instances import Instances
from instseg_ros.io.sensors import to_bgr
from instseg_ros.msg import InstanceArray
from instseg_ros.ros.deferred import Answer, on_worker
from instseg_ros.ros.images import is_given
from instseg_ros.ros.lifecycle import ManagedNode
from instseg_ros.ros.messages import encode_instances
from instseg_ros.ros.runtime import steady_timer
from instseg_ros.srv import Segment

_MAX_TIMEOUT = 60.0


@dataclass(frozen=True)
class _Waiting:
    asked: float
    timeout: float
    answer: Answer


class SegmentService:
    def __init__(self, node: ManagedNode, name: str, segment: Callable[[Image], Instances]) -> None:
        self._segment, self._start_given = segment, on_worker(node.worker, self._segment_given)
        self._waiting: list[_Waiting] = []
        self._lock = threading.Lock()
        node.services_later.add(Segment, name, self._start)
        steady_timer(node, 0.2, self._expire)

    @property
    def wants_frame(self) -> bool:
        return bool(self._waiting)

    def frame_done(self, received: float, outcome: InstanceArray | Exception) -> None:
        """Answer the requests that were made before this frame arrived."""
        for waiting in self._take(lambda each: each.asked <= received):
            waiting.answer(
                outcome if isinstance(outcome, Exception) else Segment.Response(success=True, result=outcome)
            )

    def _start(self, request: Segment.Request, answer: Answer) -> None:
        if is_given(request.image):
            check_size(request.image.height, request.image.width)  # now, rather than after its turn in the queue
            self._start_given(request, answer)
        elif 0 < request.timeout <= _MAX_TIMEOUT:
            with self._lock:
                self._waiting.append(_Waiting(time.monotonic(), request.timeout, answer))
        else:
            answer(InputError(f"timeout must be above 0 and at most {_MAX_TIMEOUT:g} seconds"))

    def _segment_given(self, request: Segment.Request) -> Segment.Response:
        result = encode_instances(self._segment(to_bgr(request.image)), request.image.header)
        return Segment.Response(success=True, result=result)

    def _expire(self) -> None:
        for waiting in self._take(lambda each: time.monotonic() > each.asked + each.timeout):
            waiting.answer(TimeoutError(f"no camera frame arrived within {waiting.timeout:g} s"))

    def _take(self, is_due: Callable[[_Waiting], bool]) -> list[_Waiting]:
        with self._lock:
            due = list(filter(is_due, self._waiting))
            self._waiting = [each for each in self._waiting if each not in due]
        return due
