"""Which back end runs the step, and what happens when a GPU lets it down."""

import logging
import re
from importlib import import_module
from types import ModuleType

from ..errors import EngineError
from .cpu import CpuBackend
from .cuda import CudaDevice
from .interface import Backend
from .tensorrt_backend import TensorRtBackend

log = logging.getLogger(__name__)
_OLDEST = (10, 3)


def choose_backend(name: str) -> Backend:
    """`name` is "auto", "tensorrt" or "cpu". Logs the choice and its reason."""
    backend: Backend
    device, reason = None, "a GPU and TensorRT are present" if name == "auto" else "as asked"
    try:
        backend = CpuBackend() if name == "cpu" else TensorRtBackend(device := CudaDevice(), _tensorrt())
    except EngineError as error:
        backend, reason = _cpu_instead(name, error), str(error)
        backend.fallback = backend.fallback if device else None  # a machine without a GPU has no fault
    log.info("Back end: %s (%s): %s", backend.name, backend.description, reason)
    return backend


def fallen_back(asked: str, failed: Backend, error: EngineError) -> Backend:
    """The CPU in the place of a GPU that failed to build, check, capture or run, unless TensorRT was `asked` for."""
    if failed.name == "cpu":
        raise error
    backend = _cpu_instead(asked, error)
    log.warning("Back end: cpu (%s): %s", backend.description, backend.fallback)
    return backend


def _cpu_instead(asked: str, error: EngineError) -> CpuBackend:
    if asked == "tensorrt":
        raise type(error)(f"the tensorrt back end was asked for, but {error}") from None
    backend = CpuBackend()
    backend.fallback = f"the CPU runs in the place of the GPU: {error}"
    return backend


def _tensorrt() -> ModuleType:
    """TensorRT, or else TensorRT-RTX, which has the same interface."""
    try:
        tensorrt = import_module("tensorrt")
    except ImportError as error:
        try:
            return import_module("tensorrt_rtx")
        except ImportError:
            raise EngineError(f"TensorRT is not installed ({error}); `pip install '.[tensorrt]'` adds it") from None
    if tuple(map(int, re.findall(r"\d+", tensorrt.__version__)[:2])) < _OLDEST:
        raise EngineError(f"TensorRT {tensorrt.__version__} is older than {_OLDEST[0]}.{_OLDEST[1]}")
    return tensorrt
