"""Measures one object in one frame: its 3D box, and its velocity over the ground."""

import math
from dataclasses import dataclass

import numpy as np

from ..arrays import Array, compiled
from .alignment import align, cost_at_rest, twist_matrix
from .camera import Camera
from .cuboid import Cuboid
from .ground import Ground
from .history import Past

POINTS = 420  # cells in a box's grid; about half of them yield a point
MIN_POINTS = 8
_MIN_FITTING = 0.35
_INDEPENDENT = 40.0
_USUAL_YAW_RATE = 0.4
_USELESS = 6.0  # m/s of spread
_SHORTEST_SPAN = 0.09
_ACCELERATION = 1.5  # m/s² that a longer span would lag by

# Errors that no fit shows in its residuals.
DISPARITY_ERROR = 0.2  # pixels
_DISPARITY_CHANGE_ERROR = 0.035
_SHIFT_ERROR = 0.08


@dataclass(frozen=True)
class Motion:
    """How an object's visible side moves over the ground, in the current camera's axes.

    A turning vehicle's centre moves differently: by `yaw_rate` times `sweep` less.
    """

    velocity: Array
    covariance: Array
    yaw_rate: float  # radians per second, to the left
    yaw_variance: float  # large where the images do not show it
    sweep: Array
    span: float  # seconds over which it was measured
    previous_from_current: Array  # carries its points to the previous frame, the camera's motion included
    advantage: float  # how much better than standing still this explains the images, from 0 to 1


def measure_motion(
    camera: Camera,
    points: Array,
    rigid: bool,
    centre: Array,
    ground: Ground,
    pasts: list[Past],
    guesses: list[Array],
    age: float,
) -> Motion | None:
    """Align with the previous frame from rest and from each guessed velocity, then over a longer span.

    Only a `rigid` object is allowed to turn. `age` is how long it has been in view.
    """
    pivot, down = _centroid(points), ground.axes[1]
    climb = 0.15 + 0.04 * max(math.hypot(*guess) for guess in guesses) if ground.seen else 10.0
    usual_yaw = _USUAL_YAW_RATE if rigid else 0.02

    def fit(past: Past, velocities: list[Array]) -> tuple[Array, Array, float, float]:
        starts = np.zeros((len(velocities), 6))
        starts[:, :3] = velocities
        prior, view = _prior(down, past.age, climb, usual_yaw), past.past_from_current
        return align(points, *past.detail, camera.intrinsics, view, starts * -past.age, pivot, prior, _INDEPENDENT)

    past = pasts[0]
    twist, information, cost, fitting = fit(past, [np.zeros(3), *guesses])
    if not fitting > _MIN_FITTING:
        return None
    previous_from_current = past.past_from_current @ _matrix(twist, pivot)
    advantage = cost_at_rest(points, past.detail[0], camera.intrinsics, past.past_from_current) - cost

    # Depth noise calls for a long span and acceleration for a short one.
    noise = _DISPARITY_CHANGE_ERROR * 2 * pivot[2] ** 2 / camera.focal_baseline
    wanted = min(max(math.sqrt(2 * noise / _ACCELERATION), _SHORTEST_SPAN), age + 1e-3)
    longer = min(pasts, key=lambda candidate: abs(candidate.age - wanted))
    if longer is not past:
        again = fit(longer, [twist[:3] / -past.age, *guesses[1:]])
        if again[3] > max(_MIN_FITTING, 0.7 * fitting):
            past, (twist, information, _, fitting) = longer, again

    # A poor fit is often a wrong one, which its own curvature does not show.
    inverse = np.linalg.inv(information)
    spread = inverse * (0.8 / fitting) ** 4
    covariance = (
        _covariance(spread, past.covariance, twist, past.past_from_current, pivot, camera.intrinsics) / past.age**2
    )
    if not covariance.trace() < _USELESS**2:
        return None
    # The track has a prior of its own, so the fit's is taken out of the yaw rate again.
    with_prior = past.age**2 / float(down @ inverse[3:, 3:] @ down)
    alone = max(with_prior - usual_yaw**-2, 0.01)
    yaw_rate = float(twist[3:] @ down) / past.age * with_prior / alone
    yaw = (yaw_rate, 2 / alone + 0.03**2) if rigid and alone > 1 else (0.0, 1e4)
    (x, y, z), (a, b, c) = (pivot - centre).tolist(), down.tolist()
    sweep = np.array([y * c - z * b, z * a - x * c, x * b - y * a])
    return Motion(twist[:3] / -past.age, covariance, *yaw, sweep, past.age, previous_from_current, advantage)


def position_covariance(camera: Camera, cuboid: Cuboid) -> Array:
    """Depth noise along the ray, and the doubt about an object's hidden side."""
    along = cuboid.centre * (cuboid.centre[2] * DISPARITY_ERROR / camera.focal_baseline)
    hidden = (cuboid.orientation * (0.05 + 0.1 * cuboid.size) ** 2) @ cuboid.orientation.T
    return np.asarray(along[:, None] * along + hidden)


@compiled
def _centroid(points: Array) -> Array:
    return np.array([points[:, 0].mean(), points[:, 1].mean(), points[:, 2].mean()])


@compiled
def _matrix(twist: Array, pivot: Array) -> Array:
    return twist_matrix(twist, pivot)


@compiled
def _prior(down: Array, span: float, climb: float, yaw_rate: float) -> Array:
    """Road users stay on the ground and turn only about the vertical. The arguments are spreads per second."""
    prior = np.zeros((6, 6))
    for i in range(3):
        for j in range(3):
            vertical = down[i] * down[j]
            level = (i == j) - vertical
            prior[i, j] = (vertical / climb**2 + level / 20.0**2) / span**2
            prior[3 + i, 3 + j] = (vertical / yaw_rate**2 + level / 0.02**2) / span**2
    return prior


@compiled
def _covariance(
    spread: Array, ego: Array, twist: Array, view: Array, centre: Array, intrinsics: tuple[float, ...]
) -> Array:
    """Of the displacement: the fit's own, the camera's motion, and what an error in depth does."""
    focal, focal_baseline, depth = intrinsics[0], intrinsics[4], centre[2]
    sideways = (_SHIFT_ERROR * depth / focal) ** 2 + (ego[3, 3] + ego[4, 4]) / 2 * depth**2
    along = (_DISPARITY_CHANGE_ERROR * depth / focal_baseline) ** 2
    scale = (DISPARITY_ERROR * depth / focal_baseline) ** 2 + 0.015**2
    covariance = np.empty((3, 3))
    for i in range(3):
        for j in range(3):
            relative = (twist[i] + view[i, 3]) * (twist[j] + view[j, 3])
            covariance[i, j] = (
                spread[i, j] + ego[i, j] + (i == j) * sideways + along * centre[i] * centre[j] + scale * relative
            )
    return covariance
