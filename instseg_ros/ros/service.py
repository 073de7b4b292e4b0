"""The ~/segment service."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.task import Future

from instseg_ros.core.images import Image
from instseg_ros.core.instances import Instances
from instseg_ros.msg import InstanceArray
from instseg_ros.ros.images import to_bgr
from instseg_ros.ros.messages import encode_instances
from instseg_ros.ros.runtime import steady_timer
from instseg_ros.ros.worker import Worker
from instseg_ros.srv import Segment

_MAX_PENDING = 32
_MAX_TIMEOUT = 60.0


@dataclass(frozen=True)
class _Waiting:
    asked: float
    timeout: float
    future: Future


class SegmentService:
    def __init__(self, node: Node, worker: Worker, segment: Callable[[Image], Instances]) -> None:
        self._node, self._worker, self._segment = node, worker, segment
        self._pending = 0
        self._waiting: list[_Waiting] = []
        self._lock = threading.Lock()
        node.create_service(Segment, "~/segment", self._serve, callback_group=ReentrantCallbackGroup())
        steady_timer(node, 0.2, self._expire)

    @property
    def wants_frame(self) -> bool:
        return bool(self._waiting)

    def frame_done(self, received: float, outcome: InstanceArray | Exception) -> None:
        """Answer the requests that were made before this frame arrived."""
        for waiting in self._take(lambda each: each.asked <= received):
            self._answer(waiting.future, outcome)

    async def _serve(self, request: Segment.Request, response: Segment.Response) -> Segment.Response:
        future = Future(executor=self._node.executor)
        image = request.image
        if self._pending >= _MAX_PENDING:
            return Segment.Response(message=f"{_MAX_PENDING} requests are already waiting")
        if image.height or image.width or len(image.data):
            self._worker.add_request(partial(self._segment_given, request, future))
        elif 0 < request.timeout <= _MAX_TIMEOUT:
            with self._lock:
                self._waiting.append(_Waiting(time.monotonic(), request.timeout, future))
        else:
            return Segment.Response(message=f"timeout must be above 0 and at most {_MAX_TIMEOUT:g} seconds")
        self._pending += 1
        response = await future
        self._pending -= 1
        return response

    def _segment_given(self, request: Segment.Request, future: Future) -> None:
        try:
            self._answer(future, encode_instances(self._segment(to_bgr(request.image)), request.image.header))
        except Exception as error:  # whatever the cause, the caller hears of it and the node lives
            self._answer(future, error)

    def _expire(self) -> None:
        for waiting in self._take(lambda each: time.monotonic() > each.asked + each.timeout):
            self._answer(waiting.future, TimeoutError(f"no camera frame arrived within {waiting.timeout:g} s"))

    def _take(self, is_due: Callable[[_Waiting], bool]) -> list[_Waiting]:
        with self._lock:
            due = list(filter(is_due, self._waiting))
            self._waiting = [each for each in self._waiting if each not in due]
        return due

    def _answer(self, future: Future, outcome: InstanceArray | Exception) -> None:
        failed = isinstance(outcome, Exception)
        future.set_result(
            Segment.Response(message=str(outcome)) if failed else Segment.Response(success=True, result=outcome)
        )
        self._node.executor.wake()
