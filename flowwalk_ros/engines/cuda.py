"""One CUDA stream, its buffers, and graphs captured on it."""

import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import EngineError


class Stream:
    """`runtime` is `cuda.bindings.runtime`."""

    def __init__(self, runtime: ModuleType):
        self.runtime = runtime
        self.handle = self.call("cudaStreamCreateWithFlags", runtime.cudaStreamNonBlocking)
        weakref.finalize(self, runtime.cudaStreamDestroy, self.handle)
        device = self.call("cudaGetDeviceProperties", self.call("cudaGetDevice"))
        name = bytes(device.name).rstrip(b"\0").decode()
        self.device = f"{name}, compute capability {device.major}.{device.minor}"

    def call(self, function: str, *arguments: Any) -> Any:
        status, *results = getattr(self.runtime, function)(*arguments)
        if status != self.runtime.cudaError_t.cudaSuccess:
            raise EngineError(f"{function} failed: {status.name}")
        return results[0] if results else None

    def capture(self, work: Callable[[], None]) -> "CapturedGraph":
        """Record what `work` queues, without running it."""
        mode = self.runtime.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        self.call("cudaStreamBeginCapture", self.handle, mode)
        try:
            work()
        finally:
            graph = self.call("cudaStreamEndCapture", self.handle)
        captured = CapturedGraph(self, self.call("cudaGraphInstantiate", graph, 0))
        self.call("cudaGraphDestroy", graph)
        return captured


class CapturedGraph:
    def __init__(self, stream: Stream, handle: Any):
        self._stream, self._handle = stream, handle
        weakref.finalize(self, stream.runtime.cudaGraphExecDestroy, handle)

    def launch(self) -> None:
        self._stream.call("cudaGraphLaunch", self._handle, self._stream.handle)


class DeviceBuffer:
    def __init__(self, stream: Stream, shape: tuple[int, ...], dtype: Any):
        self._stream, self._shape, self._dtype = stream, shape, np.dtype(dtype)
        self._size = int(np.prod(shape)) * self._dtype.itemsize
        self.address = int(stream.call("cudaMalloc", self._size))
        weakref.finalize(self, stream.runtime.cudaFree, self.address)
        stream.call("cudaMemsetAsync", self.address, 0, self._size, stream.handle)

    def write(self, values: Array) -> None:
        # CUDA has taken pageable memory's bytes by the time the call returns, so `host` may go.
        host = np.ascontiguousarray(values, self._dtype).reshape(self._shape)
        self._copy(self.address, host.ctypes.data, "cudaMemcpyHostToDevice")

    def read(self) -> Array:
        host = np.empty(self._shape, self._dtype)
        self._copy(host.ctypes.data, self.address, "cudaMemcpyDeviceToHost")
        self._stream.call("cudaStreamSynchronize", self._stream.handle)
        return host.astype(np.float32) if self._dtype == np.float16 else host

    def _copy(self, target: int, source: int, direction: str) -> None:
        kind = getattr(self._stream.runtime.cudaMemcpyKind, direction)
        self._stream.call("cudaMemcpyAsync", target, source, self._size, kind, self._stream.handle)
