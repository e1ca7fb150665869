"""Learns the rig's remaining calibration error while it drives.

Half a pixel of disparity is 5 % of the depth at 40 m, enough to make a parked car seem to move at
1 m/s as the camera passes. The still world shows that error: its parallax over time says how far away
it really is. The error is a smooth function of the place in the image, and is estimated over many frames.
"""

import numpy as np

from ..arrays import Array, compiled, inlined
from .camera import Camera

_SPREAD = np.array([0.3, 0.4, 0.4, 0.3, 0.15, 0.2]) / 1242  # of each term, as a share of the image's width
_MEMORY = 15.0  # seconds
_INDEPENDENT = 1500.0  # the most points a second that count as independent
TERMS = len(_SPREAD)


@inlined
def terms(x: float, y: float, width: int, height: int) -> tuple[float, ...]:
    u, v = 2 * x / width - 1, 2 * y / height - 1
    return 1.0, u, u * u, u * u * u, v, u * v


@inlined
def bias_at(coefficients: Array, x: float, y: float, width: int, height: int) -> float:
    """What to add to a disparity measured at this pixel."""
    values, total = terms(x, y, width, height), 0.0
    for n in range(TERMS):
        total += coefficients[n] * values[n]
    return total


class DisparityBias:
    def __init__(self, camera: Camera):
        self.coefficients = np.zeros(TERMS)
        self._size = camera.width, camera.height
        self._prior = np.diag((_SPREAD * camera.width) ** -2)
        self._information, self._evidence = np.zeros((TERMS, TERMS)), np.zeros(TERMS)

    def corrected(self, disparity: Array) -> Array:
        """A map of any size that covers the image."""
        return _corrected(disparity, self.coefficients, *self._size) if self.coefficients.any() else disparity

    def update(self, points: Array, rows: Array, interval: float) -> None:
        """Take in one frame's still points, and their `alignment.residual_rows` at the camera's fitted motion."""
        normal = _normal_equations(points[:, 3:5].copy(), rows, *self._size) * min(
            _INDEPENDENT * interval / len(rows), 1
        )
        # The motion was fitted to the same points, so only what it cannot explain is evidence.
        rest = normal[6:, 6:] - normal[6:, :6] @ np.linalg.solve(normal[:6, :6] + np.eye(6), normal[:6, 6:])
        information, kept = rest[:-1, :-1], np.exp(-interval / _MEMORY)
        self._information = kept * self._information + information
        self._evidence = kept * self._evidence + information @ self.coefficients - rest[:-1, -1]
        self.coefficients = np.linalg.solve(self._information + self._prior, self._evidence)


@compiled
def _normal_equations(pixels: Array, rows: Array, width: int, height: int) -> Array:
    """Over the motion's six numbers, the terms, and the residual."""
    size = 6 + TERMS + 1
    normal, row = np.zeros((size, size)), np.empty(size)
    for n in range(len(rows)):
        values = terms(pixels[n, 0], pixels[n, 1], width, height)
        for i in range(6):
            row[i] = rows[n, i]
        for i in range(TERMS):
            row[6 + i] = rows[n, 6] * values[i]
        row[-1] = rows[n, 7]
        for i in range(size):
            for j in range(size):
                normal[i, j] += rows[n, 8] * row[i] * row[j]
    return normal


@compiled
def _corrected(disparity: Array, coefficients: Array, width: int, height: int) -> Array:
    rows, columns = disparity.shape
    top, change = np.empty(columns, np.float32), np.empty(columns, np.float32)
    for column in range(columns):  # the bias is linear down each column
        top[column] = bias_at(coefficients, (column + 0.5) * width / columns, 0, width, height)
        change[column] = bias_at(coefficients, (column + 0.5) * width / columns, height, width, height) - top[column]
    result = np.empty_like(disparity)
    for row in range(rows):
        share = np.float32((row + 0.5) / rows)
        for column in range(columns):
            result[row, column] = disparity[row, column] + top[column] + change[column] * share
    return result
