"""An NVIDIA GPU as the device: one stream, on which work is captured as CUDA graphs."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from time import perf_counter
from typing import Any

import warp as wp

from ..errors import EngineError
from ..kernels import start_warp
from .device import Device, Step, Together, Work

LANES = 64  # an object has about 150 points, so more would mostly idle


class CudaDevice(Device):
    pins_memory = True
    parts = 1

    def __init__(self) -> None:
        start_warp()
        if not wp.is_cuda_available():
            toolkit = wp.get_cuda_toolkit_version()
            raise EngineError(f"Warp finds no usable GPU, or no driver for CUDA {toolkit[0]}, on which it is built")
        with self._guarded():
            super().__init__("cuda", LANES)
            self.stream = wp.get_stream(self.warp)
        self.description = f"{self.warp.name}, compute capability {self.warp.arch / 10}"

    def load(self, modules: Iterable[Any]) -> None:
        with self._guarded():
            super().load(modules)

    def zeros(self, shape: int | tuple[int, ...], dtype: Any = float) -> wp.array:
        with self._guarded():
            return super().zeros(shape, dtype)

    def empty(self, shape: int | tuple[int, ...], dtype: Any = float) -> wp.array:
        with self._guarded():
            return super().empty(shape, dtype)

    def capture(self, work: Work) -> Step:
        with self._guarded():
            self.run(work)  # an engine's first run does set-up that a capture may not contain
            self.wait()
            with wp.ScopedCapture(stream=self.stream, force_module_load=False) as capture:
                self.run(work)
        return partial(self._replay, capture.graph, work)

    def run(self, work: Work) -> None:
        with self._guarded():
            for entry in work:
                for step in chain(*entry.jobs) if isinstance(entry, Together) else [entry]:
                    step()

    def copy(
        self, target: wp.array, source: wp.array, count: int, target_start: int = 0, source_start: int = 0
    ) -> None:
        with self._guarded():
            wp.copy(target, source, target_start, source_start, count, self.stream)

    def wait(self) -> None:
        started = perf_counter()
        with self._guarded():
            wp.synchronize_stream(self.stream)
        super().wait()
        self.traffic.seconds += perf_counter() - started

    def _replay(self, graph: Any, _: Work) -> None:
        """The work is passed along because it owns the buffers and contexts that the graph uses."""
        with self._guarded():
            wp.capture_launch(graph, self.stream)

    # Maps are read on another thread, whose work must not end up in a capture. All devices share Warp's stream.
    _turn = threading.RLock()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._turn:
            try:
                yield
            except EngineError:
                raise
            except Exception as error:  # Warp raises a plain Exception where a kernel does not compile
                raise EngineError(f"the GPU failed: {error}") from error
