"""Starting and stopping a node's process."""

import logging
import os
import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import rclpy
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from rclpy.timer import Timer

from instseg_ros.core.errors import InstsegError
from instseg_ros.core.process import tune_process


class Finished(Exception):
    """Raised in a callback to end the process with success."""


class _RosLogHandler(logging.Handler):
    def __init__(self, node: Node) -> None:
        super().__init__()
        self._logger = node.get_logger()

    def emit(self, record: logging.LogRecord) -> None:
        # rclpy allows one severity for each line of source.
        if record.levelno >= logging.ERROR:
            self._logger.error(self.format(record))
        elif record.levelno >= logging.WARNING:
            self._logger.warning(self.format(record))
        else:
            self._logger.info(self.format(record))


def steady_timer(node: Node, period: float, callback: Callable[[], None]) -> Timer:
    """A timer that runs even while simulated time stands still."""
    return node.create_timer(period, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


def run_node(name: str, start: Callable[[Any, ExitStack], object], kind: Callable[[str], Node] = Node) -> int:
    """Spin a node that `start` fills, until SIGINT or SIGTERM. `start` must add a timer, so that signals are seen."""
    code = _run_node(name, start, kind)
    if any(not each.daemon and each is not threading.current_thread() for each in threading.enumerate()):
        os._exit(code)  # rather than wait for engines that nobody will use
    return code


def _run_node(name: str, start: Callable[[Any, ExitStack], object], kind: Callable[[str], Node]) -> int:
    def interrupt(*_: object) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):  # launch can send a second one
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    tune_process()
    # rclpy's own handlers would shut the context down under a thread that is still publishing.
    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)
    log = logging.getLogger("instseg_ros")
    log.setLevel(logging.INFO)
    with ExitStack() as ros:
        try:
            rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
            ros.callback(rclpy.try_shutdown)
            node = kind(name)
            ros.callback(node.destroy_node)
            log.addHandler(_RosLogHandler(node))
            executor = SingleThreadedExecutor()
            executor.add_node(node)
            with ExitStack() as resources:
                _spin(executor, lambda: start(node, resources))
        except (InstsegError, OSError) as error:
            log.error("%s", error)
            return 1
        except KeyboardInterrupt:
            pass
    return 0


def _spin(executor: SingleThreadedExecutor, start: Callable[[], object]) -> None:
    """Return on a normal end, so that open files are completed rather than discarded."""
    with suppress(KeyboardInterrupt, Finished):
        start()
        executor.spin()
