"""The entry point: gathers the commands, and turns failures into one line."""

import logging
import signal
import sys

import click

from .. import __version__
from ..errors import FlowwalkError
from . import models, running, scoring


@click.group(
    commands=[*running.COMMANDS, *scoring.COMMANDS, *models.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110},
)
@click.version_option(__version__)
def flowwalk() -> None:
    """Stereo images and boxes in; depth, flow, masks and each object's 3D velocity out. Try `flowwalk demo`."""


class _CurrentStderr(logging.Handler):
    """A progress bar swaps standard error, to keep lines above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        print(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    for name in ("flowwalk_ros", "flowwalk_training"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [_CurrentStderr()], False
        logger.setLevel(logging.INFO)
    signals: list[int] = []

    def stop(number: int, _: object) -> None:
        signals.append(number)
        raise SystemExit  # unlike dying on the spot, this removes the drafts of results

    handlers = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        flowwalk(arguments, "flowwalk")
    except (FlowwalkError, OSError) as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
        print("error:", *cause.split(), file=sys.stderr)
        sys.exit(1)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if signals:  # compiled code turns the exit into an error of its own
            sys.exit(128 + signals[0])
