"""Services whose answers come from the worker thread."""

from collections.abc import Callable
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.task import Future

from instseg_ros.ros.worker import Worker

Answer = Callable[[Any], None]  # takes the response, or the exception that prevented one
_MAX_PENDING = 32


def serve_later(node: Node, kind: Any, name: str, start: Callable[[Any, Answer], None]) -> None:
    """`start` gets each request and must see that it is answered. Responses have `success` and `message`."""
    pending = 0

    async def serve(request: Any, _: Any) -> Any:
        nonlocal pending
        if pending >= _MAX_PENDING:
            return kind.Response(message=f"{_MAX_PENDING} requests are already waiting")
        future = Future(executor=node.executor)

        def answer(outcome: Any) -> None:
            future.set_result(kind.Response(message=str(outcome)) if isinstance(outcome, Exception) else outcome)
            node.executor.wake()

        start(request, answer)
        pending += 1
        response = await future
        pending -= 1
        return response

    node.create_service(kind, name, serve, callback_group=ReentrantCallbackGroup())


def on_worker(worker: Worker, respond: Callable[[Any], Any]) -> Callable[[Any, Answer], None]:
    def run(request: Any, answer: Answer) -> None:
        try:
            answer(respond(request))
        except Exception as error:  # whatever the cause, the caller hears of it and the node lives
            answer(error)

    return lambda request, answer: worker.add_request(lambda: run(request, answer))
