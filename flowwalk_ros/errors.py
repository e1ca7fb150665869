"""Failures that a user can act on. Their message is one line that names the cause."""


class FlowwalkError(Exception):
    """Base of every failure that is reported without a traceback."""


class InputError(FlowwalkError):
    """An image, file, setting or calibration that cannot be used."""


class EngineError(FlowwalkError):
    """A network could not be built or run."""
