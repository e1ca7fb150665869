"""The plane of the road, which says which way is up whatever the camera's tilt."""

import math
from dataclasses import dataclass

import numpy as np

from ..arrays import Array, compiled
from .alignment import solve
from .camera import Camera

_MAX_TILT = math.radians(50)
_MIN_SUPPORT = 0.06  # of the image


@dataclass(frozen=True)
class Ground:
    """`axes` has the level right, down and forward directions as rows, in the camera's axes."""

    axes: Array
    height: float  # of the camera; NaN where no ground is in view, and `axes` are then the camera's own

    @property
    def seen(self) -> bool:
        return math.isfinite(self.height)


NO_GROUND = Ground(np.eye(3), math.nan)


def find_ground(camera: Camera, known: Array) -> Ground:
    """From the map of known disparity."""
    plane, support = _fit_plane(known, camera.intrinsics, camera.width, camera.height)
    if not support > _MIN_SUPPORT:
        return NO_GROUND
    height = 1 / math.hypot(*plane)
    x, y, z = (plane * height).tolist()
    level = math.sqrt(1 - z * z)
    right, forward = (y / level, -x / level, 0), (-x * z / level, -y * z / level, level)
    return Ground(np.array([right, (x, y, z), forward]), height)


@compiled
def _fit_plane(known: Array, intrinsics: tuple[float, ...], width: int, height: int) -> tuple[Array, float]:
    """The plane n with n . X = 1 that most of the lower image lies on. It is linear in inverse depth."""
    fx, fy, cx, cy, focal_baseline = intrinsics
    samples, count = np.empty((14 * 32, 3)), 0
    for row in range(14):
        for column in range(32):
            down, across = 0.5 + (row + 0.5) / 28, (column + 0.5) / 32
            disparity = known[int(down * known.shape[0]), int(across * known.shape[1])]
            if disparity > 0:
                samples[count, 0], samples[count, 1] = (across * width - cx) / fx, (down * height - cy) / fy
                samples[count, 2], count = disparity / focal_baseline, count + 1
    best, most, state, drawn = np.zeros(3), 0.0, 1, np.empty((3, 3))
    for _ in range(40 if count else 0):
        for n in range(3):
            state = state * 48271 % 2147483647
            for column in range(3):
                drawn[n, column] = samples[state % count, column]
        plane = _refit(drawn, np.zeros(3), 1e3)[0]
        if plane[1] > math.cos(_MAX_TILT) * math.sqrt(plane[0] ** 2 + plane[1] ** 2 + plane[2] ** 2):
            plane, support = _refit(samples[:count], plane, 0.04)
            if support > most and plane[1] > 0:
                best, most = plane, support
    return _refit(samples[:count], best, 0.04)[0], most / (28 * 32)


@compiled
def _refit(samples: Array, plane: Array, tolerance: float) -> tuple[Array, float]:
    """The least-squares plane through the samples within a relative `tolerance` of `plane`, and their number."""
    normal, target, support = np.eye(3) * 1e-9, np.zeros(3), 0.0
    for n in range(len(samples)):
        ray, inverse_depth = (samples[n, 0], samples[n, 1], 1.0), samples[n, 2]
        if abs(plane[0] * ray[0] + plane[1] * ray[1] + plane[2] - inverse_depth) < tolerance * inverse_depth:
            support += 1
            for i in range(3):
                target[i] += ray[i] * inverse_depth
                for j in range(3):
                    normal[i, j] += ray[i] * ray[j]
    return solve(normal, target), support
