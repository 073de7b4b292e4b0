"""Publishers whose messages are made only for subscribers."""

from collections.abc import Callable, Mapping
from typing import Any

from rclpy.node import Node

Makers = Mapping[str, tuple[type, Callable[..., Any], int]]  # by topic: the type, what makes one, and the queue's depth


class LazyTopics:
    def __init__(self, node: Node, prefix: str, makers: Makers) -> None:
        self._topics = [
            (node.create_publisher(kind, prefix + name, depth), make) for name, (kind, make, depth) in makers.items()
        ]

    @property
    def are_wanted(self) -> bool:
        return any(publisher.get_subscription_count() for publisher, _ in self._topics)

    def publish(self, *arguments: Any) -> None:
        for publisher, make in self._topics:
            if publisher.get_subscription_count():
                publisher.publish(make(*arguments))
