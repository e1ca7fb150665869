"""Reading maps between their cells, inside compiled loops."""

from ..arrays import Array, inlined


@inlined
def bilinear(field: Array, x: float, y: float) -> float:
    """`field` (H, W) at a position in its own cells. The edge values continue outside."""
    x, y = min(max(x, 0.0), field.shape[1] - 1.001), min(max(y, 0.0), field.shape[0] - 1.001)
    column, row = int(x), int(y)
    x, y = x - column, y - row
    above = field[row, column] + (field[row, column + 1] - field[row, column]) * x
    below = field[row + 1, column] + (field[row + 1, column + 1] - field[row + 1, column]) * x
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
