"""Failures that a user can act on. Their message is one line that names the cause."""

from collections.abc import Iterator
from contextlib import contextmanager


class FlowwalkError(Exception):
    """Base of every failure that is reported without a traceback."""


class InputError(FlowwalkError):
    """An image, file, setting or calibration that cannot be used."""


class EngineError(FlowwalkError):
    """A network or a kernel could not be built or run."""


class LoadError(EngineError):
    """One could not be built, checked or captured, which another start would not change."""


@contextmanager
def missing_extra(name: str) -> Iterator[None]:
    """Turns a failed import into the command that adds the optional packages."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise FlowwalkError(
            f"{error.name} is not installed. In the flowwalk_ros folder, run: pip install '.[{name}]'"
        ) from None
