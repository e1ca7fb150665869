"""Sparse points at full resolution: where the image has an edge and depth is known."""

import math

import numpy as np

from ..arrays import Array, compiled, inlined
from .sampling import at_pixel, bias_at, bilinear, unsigned

# The columns of a point array, which begins with the point's x, y and z in metres.
X, Y, DISPARITY = 3, 4, 5
DROP = 6  # how far below the left's row the right image shows it; NaN if that cannot be seen
BIAS, BIAS_SLOPE = 7, 8  # what was added to the measured disparity, and its change along the row
BRIGHTNESS = 9  # band-passed: four columns, by level and then by eye
COLUMNS = 13
_BORDER = 4
_MIN_GRADIENT = 1.2


@compiled
def select_points(
    fine: Array,
    coarse: Array,
    known: Array,
    bias: Array,
    labels: Array,
    label: int,
    box: Array,
    count: int,
    intrinsics: tuple[float, ...],
) -> Array:
    """About `count` points in `box` that have `label` in a map of any size: the strongest edge in each cell."""
    fx, fy, cx, cy, focal_baseline = intrinsics
    left, right = fine[0], fine[1]
    height, width = left.shape
    x0, y0 = max(int(box[0]), _BORDER), max(int(box[1]), _BORDER)
    x1, y1 = min(int(box[2]), width - _BORDER), min(int(box[3]), height - _BORDER)
    cell = max(math.ceil(math.sqrt(max(x1 - x0, 0) * max(y1 - y0, 0) / count)), 1)
    step, margin = (cell + 4) // 5, 1 if cell < 3 else 2
    points = np.empty(((max(x1 - x0, 0) // cell + 1) * (max(y1 - y0, 0) // cell + 1), COLUMNS))
    found, shrink_x, shrink_y = 0, labels.shape[1] / width, labels.shape[0] / height
    for top in range(y0, y1, cell):
        for start in range(x0, x1, cell):
            middle = unsigned(min(top + cell // 2, y1) * shrink_y), unsigned(min(start + cell // 2, x1) * shrink_x)
            if labels[middle] != label:
                continue
            strongest, x, y = _MIN_GRADIENT**2, -1, -1
            for row in range(top, min(top + cell, y1), step):
                own, above, below = unsigned(row), unsigned(row - 1), unsigned(row + 1)
                for column in range(start, min(start + cell, x1), step):
                    across = left[own, unsigned(column + 1)] - left[own, unsigned(column - 1)]
                    down = left[below, unsigned(column)] - left[above, unsigned(column)]
                    strength = across * across + 0.4 * down * down  # only upright edges show depth
                    if strength > strongest:
                        strongest, x, y = strength, column, row
            if x < 0 or not _inside(labels, label, x * shrink_x, y * shrink_y, margin * shrink_x):
                continue
            disparity = at_pixel(known, x, y, width, height)
            offset = bias_at(bias, x, y, width, height)
            if not _BORDER + 3 < x - disparity + offset < width - _BORDER - 3:
                continue
            disparity, drop = _refined(left, right, x, y, disparity - offset)
            if disparity + offset > 0.3:
                depth, point = focal_baseline / (disparity + offset), points[found]
                point[BIAS], point[BIAS_SLOPE] = offset, bias_at(bias, x + 1, y, width, height) - offset
                point[0], point[1], point[2] = (x - cx) / fx * depth, (y - cy) / fy * depth, depth
                point[X], point[Y], point[DISPARITY], point[DROP] = x, y, disparity + offset, drop
                point[BRIGHTNESS], point[BRIGHTNESS + 1] = left[y, x], bilinear(right, x - disparity, y)
                point[BRIGHTNESS + 2] = bilinear(coarse[0], x / 2, y / 2)
                point[BRIGHTNESS + 3] = bilinear(coarse[1], (x - disparity) / 2, y / 2)
                found += 1
    return points[:found]


def vertical_offset(points: Array) -> float:
    """Pixels by which the right image sits lower than the left. It reads low beyond about one pixel."""
    drops = np.sort(points[:, DROP])
    count = np.isfinite(drops).sum()
    return float(drops[count // 2]) if count > 20 else math.nan


@inlined
def _inside(labels: Array, label: int, x: float, y: float, margin: float) -> bool:
    across = labels[int(y), int(x - margin)] == label and labels[int(y), int(x + margin)] == label
    return bool(across and labels[int(y - margin), int(x)] == label and labels[int(y + margin), int(x)] == label)


@inlined
def _refined(left: Array, right: Array, x: int, y: int, start: float) -> tuple[float, float]:
    """The disparity that fits a 5x5 patch, or NaN if none does; and the patch's vertical offset."""
    disparity = start
    for _ in range(2):
        whole = math.floor(disparity)
        share = np.float32(disparity - whole)
        xx = yy = xe = ye = error = energy = np.float32(0)
        for j in range(-2, 3):
            row, above, below = unsigned(y + j), unsigned(y + j - 1), unsigned(y + j + 1)
            for i in range(-2, 3):
                column, near = unsigned(x + i), right[row, unsigned(x + i - whole)]
                difference = near + (right[row, unsigned(x + i - whole - 1)] - near) * share - left[row, column]
                across = left[row, unsigned(x + i + 1)] - left[row, unsigned(x + i - 1)]  # twice the gradient
                down = left[below, column] - left[above, column]
                xx, yy, xe, ye = (
                    xx + across * across,
                    yy + down * down,
                    xe + across * difference,
                    ye + down * difference,
                )
                error, energy = error + difference * difference, energy + left[row, column] * left[row, column]
        # The network's value counts as much as a patch with the edges of noise.
        prior = 0.5 * error + 5
        step = float((xe / 2 - prior * (disparity - start)) / (xx / 4 + prior))
        disparity += min(max(step, -0.8), 0.8)
        if abs(step) < 0.15:
            break
    return disparity if error < energy + yy / 16 else np.nan, float(-2 * ye / yy) if yy > xx else np.nan
