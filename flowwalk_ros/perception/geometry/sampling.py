"""Reading maps and boxes inside kernels. A box is x_min, y_min, x_max, y_max."""

from typing import Any

import warp as wp

from .algebra import Pinhole


@wp.func
def straddle(position: float, length: int) -> tuple[int, float]:
    """The cell before `position` and the share of the next one. Outside, and at NaN, it is the nearest edge."""
    bounded = wp.where(position > 0.0, wp.min(position, float(length) - 1.001), 0.0)
    return int(bounded), bounded - float(int(bounded))


@wp.func
def bilinear(field: wp.array2d[Any], x: float, y: float):  # type: ignore[no-untyped-def]
    """`field` at a position in its own cells."""
    column, across = straddle(x, field.shape[1])
    row, down = straddle(y, field.shape[0])
    above = wp.lerp(field[row, column], field[row, column + 1], across)
    return wp.lerp(above, wp.lerp(field[row + 1, column], field[row + 1, column + 1], across), down)


@wp.func
def cell_size(field: wp.array2d[Any], camera: Pinhole) -> wp.vec2:
    """In the image's pixels, for a `field` of any size that covers the image."""
    return wp.vec2(camera.width / float(field.shape[1]), camera.height / float(field.shape[0]))


@wp.func
def at_pixel(field: wp.array2d[Any], camera: Pinhole, x: float, y: float):  # type: ignore[no-untyped-def]
    """Such a field, interpolated at one of the image's pixels."""
    across, down = float(field.shape[1]) / camera.width, float(field.shape[0]) / camera.height
    return bilinear(field, (x + 0.5) * across - 0.5, (y + 0.5) * down - 0.5)


@wp.func
def nearest(field: wp.array2d[Any], camera: Pinhole, x: float, y: float):  # type: ignore[no-untyped-def]
    """The cell of such a field that holds a pixel's centre."""
    column = int((x + 0.5) * (float(field.shape[1]) / camera.width))
    row = int((y + 0.5) * (float(field.shape[0]) / camera.height))
    return field[wp.clamp(row, 0, field.shape[0] - 1), wp.clamp(column, 0, field.shape[1] - 1)]


@wp.func
def cells_of(box: wp.vec4, field: wp.array2d[Any], camera: Pinhole) -> wp.vec4i:
    """The cells of such a field whose centres lie in `box`; at least one. The upper bounds are exclusive."""
    size, columns, rows = cell_size(field, camera), field.shape[1], field.shape[0]
    left = wp.clamp(int(box[0] / size[0] + 0.5), 0, columns - 1)
    top = wp.clamp(int(box[1] / size[1] + 0.5), 0, rows - 1)
    right = wp.clamp(int(box[2] / size[0] + 0.5), left + 1, columns)
    return wp.vec4i(left, top, right, wp.clamp(int(box[3] / size[1] + 0.5), top + 1, rows))


@wp.func
def clipped(box: wp.vec4, camera: Pinhole) -> wp.vec4:
    return wp.min(wp.max(box, wp.vec4()), wp.vec4(camera.width, camera.height, camera.width, camera.height))


@wp.func
def centre_of(box: wp.vec4) -> wp.vec2:
    return wp.vec2(box[0] + box[2], box[1] + box[3]) * 0.5


@wp.func
def size_of(box: wp.vec4) -> wp.vec2:
    return wp.vec2(box[2] - box[0], box[3] - box[1])


@wp.func
def area_of(box: wp.vec4) -> float:
    return wp.max(box[2] - box[0], 0.0) * wp.max(box[3] - box[1], 0.0)


@wp.func
def box_around(centre: wp.vec2, size: wp.vec2) -> wp.vec4:
    low, high = centre - size * 0.5, centre + size * 0.5
    return wp.vec4(low[0], low[1], high[0], high[1])


@wp.func
def intersection(first: Any, second: Any):  # type: ignore[no-untyped-def]
    shared = wp.max(first, second)
    shared[2] = wp.min(first[2], second[2])
    shared[3] = wp.min(first[3], second[3])
    return shared


EMPTY = wp.constant(wp.vec4i(1 << 20, 1 << 20, 0, 0))  # the bounds of no cells


@wp.func
def including(bounds: wp.vec4i, x: int, y: int) -> wp.vec4i:
    return wp.vec4i(wp.min(bounds[0], x), wp.min(bounds[1], y), wp.max(bounds[2], x + 1), wp.max(bounds[3], y + 1))
