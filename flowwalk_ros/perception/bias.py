"""Learns the rig's remaining calibration error while it drives.

Half a pixel of disparity is 5 % of the depth at 40 m, enough to make a parked car seem to move at
1 m/s as the camera passes. The still world shows that error: its parallax over time says how far away
it really is. The error is a smooth function of the place in the image, and is estimated over many frames.
"""

import numpy as np

from ..arrays import Array, compiled
from .alignment import RESIDUAL, SCALE, WEIGHT
from .camera import Camera
from .points import DISPARITY, X, Y
from .sampling import bias_at, bias_basis

_SPREAD = np.array([0.4, 0.4, 0.9, 0.3, 0.15, 0.2]) / 1242  # of each term, as a share of the image's width
_MEMORY = 15.0  # seconds
_INDEPENDENT = 1500.0  # the most points a second that count as independent
TERMS = len(_SPREAD)


class DisparityBias:
    def __init__(self, camera: Camera):
        self.coefficients = np.zeros(TERMS)
        self._size = camera.width, camera.height
        self._prior = np.diag((_SPREAD * camera.width) ** -2)
        self._information, self._evidence = np.zeros((TERMS, TERMS)), np.zeros(TERMS)

    def corrected(self, disparity: Array) -> Array:
        """A map of any size that covers the image."""
        return _corrected(disparity, self.coefficients, *self._size) if self.coefficients.any() else disparity

    def update(self, points: Array, terms: Array, interval: float) -> None:
        """Take in one frame's still points, and their alignment's `terms` at the camera's fitted motion."""
        rows = np.vstack([terms[:6], _shapes(points, *self._size) * -terms[SCALE], terms[RESIDUAL]])
        normal = (rows * terms[WEIGHT]) @ rows.T * min(_INDEPENDENT * interval / len(points), 1)
        # The motion was fitted to the same points, so only what it cannot explain is evidence.
        rest = normal[6:, 6:] - normal[6:, :6] @ np.linalg.solve(normal[:6, :6] + np.eye(6), normal[:6, 6:])
        information, kept = rest[:-1, :-1], np.exp(-interval / _MEMORY)
        self._information = kept * self._information + information
        self._evidence = kept * self._evidence + information @ self.coefficients - rest[:-1, -1]
        self.coefficients = np.linalg.solve(self._information + self._prior, self._evidence)


@compiled
def _shapes(points: Array, width: int, height: int) -> Array:
    """For each term and point, the share by which a unit of that term changes the point's disparity."""
    shapes = np.empty((TERMS, len(points)))
    for n in range(len(points)):
        for term, value in enumerate(bias_basis(points[n, X], points[n, Y], width, height)):
            shapes[term, n] = value / points[n, DISPARITY]
    return shapes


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
