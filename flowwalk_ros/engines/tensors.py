"""An engine's tensors as NumPy arrays, for checks and offline tools. The pipeline's step never needs them."""

from collections.abc import Iterable

import numpy as np
import warp as wp

from ..arrays import Array
from .device import Device, on_host
from .interface import Engine


def allocate(device: Device, engine: Engine, names: Iterable[str]) -> dict[str, wp.array]:
    return {name: device.zeros(*engine.layout(name)) for name in names}


# NumPy has no bf16, so Warp gives its bits. They are the upper half of a float32.
def write(device: Device, buffer: wp.array, values: Array) -> None:
    if buffer.dtype == wp.bfloat16:
        values = (np.ascontiguousarray(values, np.float32).view(np.uint32) >> 16).astype(np.uint16)
    else:
        values = np.ascontiguousarray(values, wp.dtype_to_numpy(buffer.dtype))
    device.copy(buffer, on_host(values, buffer), buffer.size)
    device.wait()


def read(device: Device, buffer: wp.array) -> Array:
    """A copy. Half precision comes back as float32."""
    values = device.fetch(buffer)
    if buffer.dtype == wp.bfloat16:
        return np.left_shift(values.view(np.uint16), 16, dtype=np.uint32).view(np.float32)
    return values.astype(np.float32 if buffer.dtype == wp.float16 else values.dtype)
