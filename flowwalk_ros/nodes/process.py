"""The life of a node's process: start, spin, and a prompt, quiet end."""

import ctypes
import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Protocol

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.logging import get_logger
from rclpy.signals import SignalHandlerOptions

from ..errors import FlowwalkError, LoadError
from .launch_plan import CANNOT_START
from .worker import Worker

_FAILED = 1
_M_ARENA_MAX = -8


class Application(Protocol):
    @property
    def nodes(self) -> Sequence[Any]: ...

    @property
    def workers(self) -> Sequence[Worker[Any]]: ...


class _RosLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            get_logger("flowwalk").warning(record.getMessage())
        else:
            get_logger("flowwalk").info(record.getMessage())


def run(create: Callable[[], Application]) -> NoReturn:
    ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)  # or every thread keeps its own freed images
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    logger = logging.getLogger("flowwalk_ros")
    logger.addHandler(_RosLog())
    logger.setLevel(logging.INFO)
    try:
        application = create()
    except (FlowwalkError, OSError, rclpy.exceptions.NameValidationException) as error:
        get_logger("flowwalk").fatal(" ".join(str(error).split()))
        _leave(CANNOT_START)

    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    executor = SingleThreadedExecutor()
    for node in application.nodes:
        executor.add_node(node)
    failure = None
    while not (stop.is_set() or failure):
        executor.spin_once(timeout_sec=0.1)
        failure = next((worker.failure for worker in application.workers if worker.failure), None)
    if failure:
        expected = isinstance(failure, FlowwalkError | OSError)
        get_logger("flowwalk").fatal(str(failure) if expected else "".join(traceback.format_exception(failure)))
    if all([worker.stop(timeout=0.5) for worker in application.workers]):  # noqa: C419  (stop every one)
        for node in application.nodes:
            node.destroy_node()
        rclpy.shutdown()
    _leave(CANNOT_START if isinstance(failure, LoadError) else _FAILED if failure else 0)


def _leave(status: int) -> NoReturn:
    """Without the interpreter's own clean-up, which a thread inside a compiler or an engine build would stall."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
