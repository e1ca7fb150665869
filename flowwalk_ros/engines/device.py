"""Where kernels and engines run. This one is the CPU; `cuda.py` has the GPU.

Work is described once, as a list of steps whose buffers never move, and is then captured as a graph. The host reaches
the device's memory only through counted copies, on the CPU too, so that a copy which is missing shows without a GPU.
"""

import ctypes
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import warp as wp

from ..arrays import Array
from ..kernels import start_warp
from .two_threads import side_by_side, timed

CORES = len(os.sched_getaffinity(0))
Step = Callable[[], object]


class Together:
    """Lists of steps, none of which reads what another writes. A CPU's two threads share them, the first ones first."""

    def __init__(self, *jobs: Sequence[Step]):
        self.jobs = jobs


Work = Sequence[Step | Together]


@dataclass
class Traffic:
    """Running totals."""

    waits: int = 0
    upload_bytes: int = 0
    download_bytes: int = 0
    seconds: float = 0  # that the host spent inside engines and kernels, or waiting for them


class Mirror:
    """An `array` on the device and its copy on the `host`, which only `upload` and `download` bring into line."""

    def __init__(self, device: "Device", shape: int | tuple[int, ...], dtype: Any):
        self._device, self.array = device, device.zeros(shape, dtype)
        self._staging = wp.zeros(shape, dtype=dtype, device="cpu", pinned=device.pins_memory)
        self.host: Array = self._staging.numpy()
        self._bytes = self.host.nbytes // self.array.size

    def upload(self, count: int | None = None) -> None:
        """The first `count` elements, or all. Leave `host` as it is until the next wait."""
        self._device.traffic.upload_bytes += self._copy(self.array, self._staging, count)

    def download(self, count: int | None = None) -> None:
        """`host` has them after the next wait."""
        self._device.traffic.download_bytes += self._copy(self._staging, self.array, count)

    def _copy(self, target: wp.array, source: wp.array, count: int | None) -> int:
        count = self.array.size if count is None else count
        if count:
            self._device.run([partial(self._device.copy, target, source, count)])
        return count * self._bytes


class Device:
    pins_memory = False
    parts = 2  # into which `split` cuts a piece of work

    def __init__(self, name: str = "cpu", lanes: int = 1):
        start_warp()
        self.warp, self.lanes, self.traffic = wp.get_device(name), lanes, Traffic()

    def load(self, modules: Iterable[Any]) -> None:
        """Compile Warp modules side by side, or take them from Warp's cache."""
        wp.force_load(self.warp, list(modules), self.lanes, max_workers=min(CORES, 4))

    def zeros(self, shape: int | tuple[int, ...], dtype: Any = float) -> wp.array:
        return wp.zeros(shape, dtype=dtype, device=self.warp)

    def empty(self, shape: int | tuple[int, ...], dtype: Any = float) -> wp.array:
        """On a CPU, the parts that are never written take no memory."""
        return wp.empty(shape, dtype=dtype, device=self.warp)

    def array(self, values: Array, dtype: Any) -> wp.array:
        return wp.array(values, dtype=dtype, device=self.warp)

    def threads(self, kernel: Any, count: int, *arguments: Any) -> Step:
        """The step that runs `kernel` once for each of `count` items."""
        return self._step(kernel, (count,), arguments)

    def blocks(self, kernel: Any, count: int, *arguments: Any) -> Step:
        """The step that runs `kernel` with a block of lanes for each of `count` items."""
        return self._step(kernel, (count, self.lanes), arguments)

    def copying(self, target: wp.array, source: wp.array) -> Step:
        return partial(self.copy, target, source, source.size)

    def split(self, steps: Callable[[int], Sequence[Step]]) -> Work:
        """The `steps` of each of the `parts`."""
        return [Together(steps(0), steps(1))] if self.parts == 2 else steps(0)

    def capture(self, work: Work) -> Step:
        """The step that does all of `work`. It may run the work once before it returns."""
        return partial(self.run, work)

    def run(self, work: Work) -> None:
        """Queue `work` without capturing it."""
        for step in work:
            self.traffic.seconds += side_by_side(step.jobs) if isinstance(step, Together) else timed([[step]])

    def copy(
        self, target: wp.array, source: wp.array, count: int, target_start: int = 0, source_start: int = 0
    ) -> None:
        """Queue a copy of `count` elements between contiguous arrays."""
        size = source.strides[-1]
        ctypes.memmove(target.ptr + target_start * size, source.ptr + source_start * size, count * size)

    def wait(self) -> None:
        """Until everything queued has run."""
        self.traffic.waits += 1

    def fetch(self, array: wp.array) -> Array:
        """A copy on the host, once everything queued has run."""
        element = _element(array.dtype)
        values = np.empty((*array.shape, *element.shape[1:]), element.dtype)
        target, ends = on_host(values, array), [array.size * part // self.parts for part in range(self.parts + 1)]
        self.run(self.split(lambda n: [partial(self.copy, target, array, ends[n + 1] - ends[n], ends[n], ends[n])]))
        self.wait()
        self.traffic.download_bytes += values.nbytes
        return values

    def _step(self, kernel: Any, shape: tuple[int, ...], arguments: Sequence[Any]) -> Step:
        launch = wp.launch(kernel, shape, arguments, device=self.warp, block_dim=self.lanes, record_cmd=True)
        launch.keeps = arguments  # a launch holds only their addresses
        return launch.launch


def on_host(values: Array, like: wp.array) -> wp.array:
    """Contiguous `values`, as the other end of a copy to or from the array `like`."""
    return wp.array(ptr=values.ctypes.data, dtype=like.dtype, shape=(like.size,), device="cpu")


@cache
def _element(dtype: Any) -> Array:
    """How NumPy holds one element of a Warp type."""
    return np.asarray(wp.zeros(1, dtype=dtype, device="cpu").numpy())
