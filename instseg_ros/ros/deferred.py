"""Services whose answers come from another thread."""

from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.qos import QoSProfile
from rclpy.service import Service
from rclpy.task import Future

from instseg_ros.core.errors import InputError
from instseg_ros.ros.runtime import steady_timer
from instseg_ros.ros.worker import Worker

Answer = Callable[[Any], None]  # takes the response, or the exception that prevented one
Start = Callable[[Any, Answer], None]
_MAX_PENDING, _MAX_BYTES = 32, 512 << 20
_QUEUE = QoSProfile(depth=256)  # at the default of 10, a burst of requests is lost with no reply


class Services:
    """One node's, which share the limits on waiting requests. Responses have `success` and `message`."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._pending: dict[Future, int] = {}  # with the bytes that each holds
        self._made: list[Service] = []
        self._is_closed = False

    def add(self, kind: Any, name: str, start: Start, needs_active: bool = True) -> None:
        """`start` gets each request, and must raise InputError or see that it is answered."""

        async def serve(request: Any, _: Any) -> Any:
            future = Future(executor=self._node.executor)
            self._pending[future] = sum(
                len(getattr(request, each).data) for each in ("image", "mask") if hasattr(request, each)
            )
            try:
                self._admit(needs_active)
                start(request, partial(self._answer, future))
                outcome = await future
            except InputError as error:
                outcome = error
            finally:
                del self._pending[future]
            return kind.Response(message=str(outcome)) if isinstance(outcome, Exception) else outcome

        group = ReentrantCallbackGroup()
        self._made.append(self._node.create_service(kind, name, serve, qos_profile=_QUEUE, callback_group=group))

    def close(self) -> None:
        """Refuse what is still waiting, and withdraw the services once the executor has sent those replies."""
        self._is_closed = True
        for future in list(self._pending):
            self._answer(future, InputError("the node was cleaned up"))

        def withdraw() -> None:
            if not self._pending:
                self._node.destroy_timer(timer)
                while self._made:
                    self._node.destroy_service(self._made.pop())

        timer = steady_timer(self._node, 0.01, withdraw)

    def _admit(self, needs_active: bool) -> None:
        if self._is_closed or (needs_active and not self._node.is_active):
            raise InputError("the node is inactive")
        if len(self._pending) > _MAX_PENDING:
            raise InputError(f"{_MAX_PENDING} requests are already waiting")
        if sum(self._pending.values()) > _MAX_BYTES:
            raise InputError(f"waiting requests may hold {_MAX_BYTES >> 20} MiB of images in all")

    def _answer(self, future: Future, outcome: Any) -> None:
        if not future.done():
            future.set_result(outcome)
            self._node.executor.wake()


def on_worker(worker: Worker, respond: Callable[[Any], Any]) -> Start:
    def run(request: Any, answer: Answer) -> None:
        try:
            answer(respond(request))
        except Exception as error:  # whatever the cause, the caller hears of it and the node lives
            answer(error)

    return lambda request, answer: worker.add_request(lambda: run(request, answer))
