"""Which rows of a table a launch works on. A graph has fixed sizes, so their number is read on the device."""

from collections.abc import Callable, Sequence
from typing import Any

import warp as wp

from ...engines.device import Device, Step, Work
from ...kernels import Record


@wp.struct
class Rows(Record):
    """Every `stride`th of the `count[0]` rows in use, from `first`."""

    count: wp.array[int]
    first: int
    stride: int


@wp.func
def row_of(rows: Rows, index: int) -> int:
    """The row for a block or thread, or -1 if it has none."""
    row = rows.first + index * rows.stride
    return wp.where(row < rows.count[0], row, -1)


def rows_of(count: wp.array, first: int = 0, stride: int = 1) -> Any:
    rows = Rows()
    rows.count, rows.first, rows.stride = count, first, stride
    return rows


def shared_out(device: Device, count: wp.array, capacity: int, steps: Callable[[int, Any], Sequence[Step]]) -> Work:
    """`steps` takes the size of a launch and its `Rows`. A CPU's two threads take every other row each."""
    return device.split(lambda part: steps(-(-capacity // device.parts), rows_of(count, part, device.parts)))
