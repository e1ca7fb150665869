"""The executables. Ctrl-C works from their first line, before the seconds of importing that follow."""

import os
import signal
from importlib import import_module
from typing import NoReturn


def _start(module: str, application: str, *arguments: str) -> NoReturn:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os._exit(0))
    from .process import run

    run(lambda: getattr(import_module(f"{__package__}.{module}"), application)(*arguments))


def perception() -> NoReturn:
    _start("perception", "Perception", "scene_flow_node", "tracking_node")


def scene_flow_node() -> NoReturn:
    _start("perception", "Perception", "scene_flow_node")


def tracking_node() -> NoReturn:
    _start("perception", "Perception", "tracking_node")


def detector_node() -> NoReturn:
    os.nice(10)  # on a shared CPU, depth and velocity come first
    _start("detector", "DetectorNode")


def demo_street() -> NoReturn:
    _start("street", "Street")
