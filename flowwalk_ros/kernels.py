"""What every NVIDIA Warp kernel here is built from. One source serves the CPU and the GPU.

Most kernels give a block of lanes to each row, object or hypothesis. The lanes stride over its pixels or points, and
join their results with the `block_` functions, which all lanes must reach. On a CPU a block has one lane, and speed
comes from runs of neighbouring pixels instead, which the compiler turns into vector instructions.
"""

import os
import re
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import warp as wp

RUN = 16  # pixels: one AVX-512 register of floats, and a whole number of any narrower one
Run: Any = wp.types.vector(RUN, wp.float32)
ShortRun: Any = wp.types.vector(RUN, wp.int16)
ByteRun: Any = wp.types.vector(RUN, wp.uint8)
RAMP = wp.constant(Run(*range(RUN)))
Record: Any = object  # the base of each struct, so that a type checker allows the constructor that Warp gives it
BAND = 8  # rows that share the arithmetic of a column, where no run can do that

# Clang unrolls loops itself, far sooner than Warp does in Python. Newer Warps stop its search for vector instructions
# early, which leaves the longer sums of runs scalar and three times slower.
_CPU_FLAGS = wp.config.cpu_compiler_flags and re.sub(r"\S*slp-recursion-max-depth\S*", "", wp.config.cpu_compiler_flags)
_OPTIONS = {"enable_backward": False, "max_unroll": 0, "cpu_compiler_flags": _CPU_FLAGS}

MODULES: dict[str, Any] = {}  # the Warp module of each imported file that has kernels


def kernel(function: Callable[..., None]) -> Any:
    """A kernel without the gradient code that Warp would otherwise compile too."""
    compiled = wp.kernel(function, enable_backward=False)
    compiled.module.options |= _OPTIONS
    MODULES[function.__module__] = compiled.module
    return compiled


@cache
def start_warp() -> None:
    """Call before any other use of Warp. It would print a banner, and a warning on each machine without a GPU."""
    wp.config.log_level = wp.LOG_WARNING
    # On x86, tiles on the stack go through one static pointer, which two threads would share.
    wp.config.enable_tiles_in_stack_memory = None
    sys.stderr.flush()
    errors = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        wp.init()
    finally:
        os.dup2(errors, 2)
        os.close(errors)


def bands(rows: int) -> int:
    """How many blocks cover that many rows. The last overlaps the one before it."""
    return -(-rows // BAND)


def windows(array: wp.array, run: Any) -> wp.array:
    """A view in which element [..., x] is the `run` of values that begins at x."""
    return reshaped(array, (*array.shape[:-1], array.shape[-1] - wp.types.type_size(run) + 1), run, array.strides)


def as_bytes(array: wp.array) -> wp.array:
    return reshaped(array, (array.size * wp.types.type_size_in_bytes(array.dtype),), wp.uint8)


def reshaped(array: wp.array, shape: tuple[int, ...], dtype: Any = None, strides: Any = None) -> wp.array:
    """The same memory with another shape and type of element."""
    view = wp.array(ptr=array.ptr, dtype=dtype or array.dtype, shape=shape, strides=strides, device=array.device)
    view.base = array  # which owns the memory
    return view


@wp.func
def run_at(image: wp.array2d[Any], y: int, x: int) -> Run:
    """The run that begins at x, y of an image's `windows`. The edge values continue outside."""
    start = wp.clamp(x, 0, image.shape[1] - 1)
    inside = Run(image[wp.clamp(y, 0, image.shape[0] - 1), start])
    if start == x:
        return inside
    stored, shifted = Run(image[wp.clamp(y, 0, image.shape[0] - 1), start]), Run()
    for i in range(RUN):
        shifted[i] = stored[wp.clamp(x - start + i, 0, RUN - 1)]
    return shifted


@wp.func
def block_sum(value: Any):  # type: ignore[no-untyped-def]
    if wp.block_dim() == 1:
        return value
    return wp.tile_extract(wp.tile_sum(wp.tile(value, preserve_type=True)), 0)


@wp.func
def block_min(value: Any):  # type: ignore[no-untyped-def]
    if wp.block_dim() == 1:
        return value
    return wp.tile_extract(wp.tile_min(wp.tile(value)), 0)


@wp.func
def block_argmin(cost: float, index: int) -> int:
    """The `index` of the lane with the lowest `cost`; among equals, the lowest index."""
    return block_min(wp.where(cost <= block_min(cost), index, 1 << 30))


@wp.func
def block_bounds(bounds: wp.vec4i) -> wp.vec4i:
    """The box, as x_min, y_min, x_max, y_max, that holds every lane's."""
    return wp.vec4i(block_min(bounds[0]), block_min(bounds[1]), -block_min(-bounds[2]), -block_min(-bounds[3]))


@wp.func
def block_offset(count: int) -> int:
    """The sum of `count` over the lanes before this one."""
    if wp.block_dim() == 1:
        return 0
    return wp.untile(wp.tile_scan_exclusive(wp.tile(count)))
