"""The camera's motion between two frames: a robust fit to the walk's flow, then direct alignment."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..arrays import Array, compiled
from .alignment import COARSE, WEIGHT, align, linearised, normal_equations, set_term, solve, twist_matrix
from .camera import Camera, rigid, rotation_vector
from .depth import Detail, Stereo
from .points import COLUMNS, X, Y, select_points
from .sampling import at_pixel, moved

_POINTS = 1100  # cells in the grid; about half of them yield a point
MIN_POINTS = 40
_MIN_FITTING = 0.3
_HYPOTHESES = 32
_WEAK_PRIOR = np.diag([1e-2] * 3 + [1.0] * 3)
_FLOOR = np.diag([1e-3**2] * 3 + [5e-5**2] * 3)
_SCALE_ERROR = 0.008


@dataclass(frozen=True)
class EgoMotion:
    previous_from_current: Array  # 4x4
    covariance: Array  # 6x6, of that transform's translation in metres and rotation in radians
    source: str  # "vision" or "odometry"

    @cached_property
    def twist(self) -> Array:
        return np.concatenate([self.previous_from_current[:3, 3], rotation_vector(self.previous_from_current)])

    def left_terms(self, camera: Camera, points: Array, previous: Detail) -> Array:
        """What is left unexplained in the left eye, as `alignment.set_term` lays it out.

        It is taken at half size, where a miss of a few pixels still shows its direction.
        """
        return linearised(points, previous[1], COARSE, camera.intrinsics, np.eye(4), self.twist)[0][:, : len(points)]

    @classmethod
    def from_odometry(cls, previous_from_current: Array) -> "EgoMotion":
        """Wheel and GPS odometry is taken to be right to 2 % and 0.03 degrees a frame."""
        spread = 0.02 * np.linalg.norm(previous_from_current[:3, 3]) + 0.003
        return cls(previous_from_current, np.diag([spread**2] * 3 + [5e-4**2] * 3), "odometry")


def still_points(
    camera: Camera, stereo: Stereo | None, propagated: Array, boxes: list[tuple[float, float, float, float]]
) -> Array:
    """Points outside `boxes` and the masks that were `propagated` to this frame."""
    if stereo is None:
        return np.empty((0, COLUMNS))
    taken, cells = propagated.copy(), np.divide(propagated.shape[::-1], (camera.width, camera.height))
    for low, high in np.reshape(boxes, (-1, 2, 2)) * cells:
        taken[int(low[1]) : math.ceil(high[1]), int(low[0]) : math.ceil(high[0])] = 1
    whole = np.array([0.0, 0.0, camera.width, camera.height])
    return select_points(*stereo.detail, stereo.known, stereo.bias, taken, 0, whole, _POINTS, camera.intrinsics)


def estimate_ego_motion(camera: Camera, points: Array, flow: Array, previous: Detail, guess: Array) -> EgoMotion | None:
    """From `points` on what is taken to be still, and a twist to try. None if the images do not tell."""
    if len(points) < MIN_POINTS:
        return None
    start = _fit_flow(points, flow, camera.intrinsics, camera.width, camera.height, guess)
    if not np.isfinite(start).all():
        return None
    twist, information, _, fitting = align(
        points, *previous, camera.intrinsics, np.eye(4), start[None], np.zeros(3), _WEAK_PRIOR, 150.0
    )
    covariance = np.linalg.inv(information) + _FLOOR
    # Distant points alone show the rotation, but not how far the camera went.
    if not (fitting > _MIN_FITTING and np.trace(covariance[:3, :3]) < 0.08**2):
        return None
    covariance[:3, :3] += np.outer(twist[:3], twist[:3]) * _SCALE_ERROR**2
    return EgoMotion(rigid(twist[3:], twist[:3]), covariance, "vision")


@compiled
def _fit_flow(
    points: Array, flow: Array, intrinsics: tuple[float, ...], width: int, height: int, guess: Array
) -> Array:
    """RANSAC over small sets of points, then a robust refinement on all."""
    matches, across, down = np.empty((len(points), 6)), flow[:, :, 0], flow[:, :, 1]
    for n in range(len(points)):
        x, y = points[n, X], points[n, Y]
        u, v = at_pixel(across, x, y, width, height), at_pixel(down, x, y, width, height)
        matches[n, 0], matches[n, 1], matches[n, 2] = points[n, 0], points[n, 1], points[n, 2]
        matches[n, 3], matches[n, 4], matches[n, 5] = x + u, y + v, width / 1000 + 0.03 * math.hypot(u, v)
    jury, drawn = matches[:: len(matches) // 150 + 1].copy(), np.empty((4, 6))
    best, lowest, state = guess.copy(), np.inf, 1
    for hypothesis in range(_HYPOTHESES):
        twist = guess.copy()
        for n in range(4):
            state = state * 48271 % 2147483647  # a fixed sequence, so that replay repeats exactly
            for column in range(6):
                drawn[n, column] = matches[state % len(matches), column]
        for _ in range(3 if hypothesis else 0):
            _reproject(drawn, intrinsics, twist, 1e3)
        cost = _reproject(jury, intrinsics, twist, 1.5)
        if cost < lowest:
            best, lowest = twist, cost
    for _ in range(4):
        _reproject(matches, intrinsics, best, 1.0)
    return best


@compiled
def _reproject(matches: Array, intrinsics: tuple[float, ...], twist: Array, tolerance: float) -> float:
    """One Gauss-Newton step on `twist`, in place. Returns the robust cost before it."""
    fx, fy, cx, cy, _ = intrinsics
    motion, terms, cost = twist_matrix(twist, np.zeros(3)), np.empty((WEIGHT + 1, 2 * len(matches))), 0.0
    for n in range(len(matches)):
        x, y, z = moved(motion, matches[n, 0], matches[n, 1], matches[n, 2])
        inverse, arm = 1 / max(z, 0.05), (x - twist[0], y - twist[1], z - twist[2])
        du, dv = x * inverse * fx + cx - matches[n, 3], y * inverse * fy + cy - matches[n, 4]
        kept = 1 / (1 + (du * du + dv * dv) / (tolerance * matches[n, 5]) ** 2)
        weight, cost = (kept / matches[n, 5]) ** 2, cost + 1 - kept
        set_term(terms, 2 * n, (fx * inverse, 0.0, -fx * x * inverse**2), arm, du, weight)
        set_term(terms, 2 * n + 1, (0.0, fy * inverse, -fy * y * inverse**2), arm, dv, weight)
    normal, gradient = normal_equations(terms)
    for i in range(6):
        normal[i, i] += 0.1
    step = solve(normal, gradient)
    for i in range(6):
        twist[i] -= step[i]
    return cost
