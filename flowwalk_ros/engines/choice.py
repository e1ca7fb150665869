"""Which back end runs the networks."""

import logging
import re

from ..errors import EngineError
from .cpu import CpuBackend
from .interface import Backend
from .tensorrt_backend import TensorRtBackend

log = logging.getLogger(__name__)
_OLDEST = (10, 3)


def choose_backend(name: str) -> Backend:
    """`name` is "auto", "tensorrt" or "cpu". Logs the choice and its reason."""
    backend: Backend
    reason = "as asked"
    if name == "cpu":
        backend = CpuBackend()
    else:
        try:
            backend = _tensorrt()
            reason = "a GPU and TensorRT are present" if name == "auto" else reason
        except EngineError as error:
            if name == "tensorrt":
                raise EngineError(f"the tensorrt back end was asked for, but {error}") from None
            backend, reason = CpuBackend(), str(error)
    log.info("Back end: %s (%s): %s", backend.name, backend.description, reason)
    return backend


def _tensorrt() -> Backend:
    try:
        import tensorrt
        from cuda.bindings import runtime
    except ImportError as error:
        raise EngineError(f"TensorRT is not installed ({error}); `pip install '.[tensorrt]'` adds it") from None
    if tuple(map(int, re.findall(r"\d+", tensorrt.__version__)[:2])) < _OLDEST:
        raise EngineError(f"TensorRT {tensorrt.__version__} is older than {_OLDEST[0]}.{_OLDEST[1]}")
    try:
        return TensorRtBackend(tensorrt, runtime)
    except (EngineError, RuntimeError) as error:  # the bindings raise RuntimeError where there is no driver
        raise EngineError(f"TensorRT finds no usable GPU ({error})") from None
