"""Starting and stopping a node's process."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import rclpy
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from rclpy.timer import Timer

from instseg_ros.core.errors import InstsegError
from instseg_ros.core.process import tune_process

_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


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
    tune_process()
    log = logging.getLogger("instseg_ros")
    log.setLevel(logging.INFO)
    with ExitStack() as ros:
        try:
            # rclpy's own handlers would shut the context down under a thread that is still publishing.
            rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
            ros.callback(rclpy.try_shutdown)
            node = kind(name)
            ros.callback(node.destroy_node)
            log.addHandler(_RosLogHandler(node))
            executor = SingleThreadedExecutor()
            executor.add_node(node)
            with ExitStack() as resources, _until_signal():
                start(node, resources)
                executor.spin()
        except (InstsegError, OSError) as error:
            log.error("%s", error)
            return 1
        except KeyboardInterrupt:
            pass
    return 0


@contextmanager
def _until_signal() -> Iterator[None]:
    """End normally on a signal, so that open files are completed rather than discarded."""

    def interrupt(*_: object) -> None:
        for number in _STOP_SIGNALS:  # launch can send a second one
            signal.signal(number, signal.SIG_IGN)
        signal.alarm(1)  # again, since an import or a finaliser can swallow the exception
        sys.unraisablehook = lambda _: None  # which would print that as a traceback
        raise KeyboardInterrupt

    for number in (*_STOP_SIGNALS, signal.SIGALRM):
        signal.signal(number, interrupt)
    try:
        yield
    except (KeyboardInterrupt, Finished):
        pass
    except (Exception, SystemExit):  # or turn it into another
        if signal.getsignal(signal.SIGINT) is interrupt:
            raise
    finally:
        for number in (*_STOP_SIGNALS, signal.SIGALRM):
            signal.signal(number, signal.SIG_IGN)
