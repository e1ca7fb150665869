"""Reading maps between their cells, inside compiled loops."""

from typing import Any

import numpy as np

from ..arrays import Array, inlined


@inlined
def unsigned(index: float) -> Any:
    """An index that cannot be negative, which spares a check on every access and lets loops be vectorised."""
    return np.uintp(np.intp(index))


@inlined
def bilinear(field: Array, x: float, y: float) -> float:
    """`field` (H, W) at a position in its own cells. The edge values continue outside."""
    # Written so that a NaN position, too, stays inside.
    x, y = min(x, field.shape[1] - 1.001) if x > 0 else 0.0, min(y, field.shape[0] - 1.001) if y > 0 else 0.0
    left, right, top, bottom = unsigned(x), unsigned(x + 1), unsigned(y), unsigned(y + 1)
    x, y = x - left, y - top
    above = field[top, left] + (field[top, right] - field[top, left]) * x
    below = field[bottom, left] + (field[bottom, right] - field[bottom, left]) * x
    return float(above + (below - above) * y)


@inlined
def at_pixel(field: Array, x: float, y: float, width: int, height: int) -> float:
    """A `field` of any size that covers an image of `width` and `height`, at that image's pixel x, y."""
    return bilinear(field, (x + 0.5) * field.shape[1] / width - 0.5, (y + 0.5) * field.shape[0] / height - 0.5)


@inlined
def moved(matrix: Array, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z + matrix[0, 3],
        matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z + matrix[1, 3],
        matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z + matrix[2, 3],
    )


@inlined
def still_pixel(
    motion: Array, intrinsics: tuple[float, ...], x: float, y: float, disparity: float
) -> tuple[float, float, float]:
    """The x, y and disparity that a pixel's point has after `motion`."""
    fx, fy, cx, cy, focal_baseline = intrinsics
    depth = focal_baseline / max(disparity, 0.01)
    px, py, pz = moved(motion, (x - cx) / fx * depth, (y - cy) / fy * depth, depth)
    inverse = 1 / max(pz, 0.1)
    return px * inverse * fx + cx, py * inverse * fy + cy, focal_baseline * inverse


@inlined
def bias_basis(x: float, y: float, width: int, height: int) -> tuple[float, ...]:
    """The smooth shapes that `bias.py` weighs, at one pixel."""
    u, v = 2 * x / width - 1, 2 * y / height - 1
    return 1.0, u, u * u, u * u * u, v, u * v


@inlined
def bias_at(coefficients: Array, x: float, y: float, width: int, height: int) -> float:
    """What to add to a disparity measured at this pixel."""
    values, total = bias_basis(x, y, width, height), 0.0
    for n in range(len(coefficients)):
        total += coefficients[n] * values[n]
    return total
