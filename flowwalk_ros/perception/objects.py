"""Measures one object in one frame: its 3D box, and its velocity over the ground."""

import math
from dataclasses import dataclass

import numpy as np

from ..arrays import Array, compiled
from .alignment import FINE, align, linearised, solve, twist_matrix
from .camera import Camera
from .cuboid import Cuboid
from .ground import Ground
from .history import Past
from .search import search_velocity

POINTS = 300  # cells on a mask; more than half of them yield a point
MIN_POINTS = 8
_MIN_FITTING, _POOR_FITTING = 0.42, 0.6  # shares of the points; a third fit by chance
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
    span: float  # seconds since the previous frame
    previous_from_current: Array  # carries its points to the previous frame, the camera's motion included
    advantage: float  # how much better than standing still this explains the images, from 0 to 1


@dataclass(frozen=True)
class _Fit:
    twist: Array
    cost: float
    fitting: float
    velocity: Array
    covariance: Array
    yaw_variance: float  # of the rate, with the prior


def measure_motion(
    camera: Camera,
    points: Array,
    rigid: bool,
    centre: Array,
    ground: Ground,
    pasts: list[Past],
    guesses: list[Array],
    turning: float,
    age: float,
) -> Motion | None:
    """Align with the previous frame from each guess and from rest, or else by search; then over a longer span.

    Only a `rigid` object is allowed to turn, and its first start is `turning` at the track's yaw rate.
    `age` is how long it has been in view.
    """
    pivot, down, intrinsics = _centroid(points), ground.axes[1], camera.intrinsics
    climb = 0.15 + 0.04 * max(math.hypot(*guess) for guess in guesses) if ground.seen else 10.0
    usual_yaw = _USUAL_YAW_RATE if rigid else 0.02

    def fit(past: Past, *velocities: Array) -> _Fit:
        starts, view = np.zeros((len(velocities), 6)), past.past_from_current
        starts[:, :3], starts[0, 3:] = velocities, -turning * down
        prior = _prior(down, past.age, climb, usual_yaw)
        twist, information, cost, fitting = align(
            points, *past.detail, intrinsics, view, starts * -past.age, pivot, prior, _INDEPENDENT
        )
        covariance, yaw_variance = _covariance(
            information, fitting, past.covariance, twist, view, pivot, down, intrinsics
        )
        return _Fit(twist, cost, fitting, twist[:3] / -past.age, covariance / past.age**2, yaw_variance / past.age**2)

    previous = past = pasts[0]
    last = fit(previous, *guesses[::-1], np.zeros(3))
    if last.fitting < (_POOR_FITTING if rigid else _MIN_FITTING):  # limbs never fit well
        view, fastest = previous.past_from_current, 30.0 if rigid else 8.0
        found = fit(
            previous,
            search_velocity(points, previous.detail[1], intrinsics, view, pivot, ground.axes, previous.age, fastest),
        )
        # Among so many motions, one fits a little better by chance.
        last = found if found.fitting > max(last.fitting + 0.12, 0.5) else last
    best = last
    if not last.fitting > _MIN_FITTING:
        return None
    velocity, covariance = last.velocity, last.covariance

    # Depth noise calls for a long span and acceleration for a short one. Motion across the image is
    # exact over one frame already, so the two fits are weighed against each other in each direction.
    noise = _DISPARITY_CHANGE_ERROR * 2 * pivot[2] ** 2 / camera.focal_baseline
    wanted = min(max(math.sqrt(2 * noise / _ACCELERATION), _SHORTEST_SPAN), age + 1e-3)
    # A fast camera that fails over the wanted span still gets the one that a slow camera has.
    for span, needed in ((wanted, 0.7 * last.fitting), (min(wanted, _SHORTEST_SPAN), 0)):
        earlier = pasts[np.argmin([abs(candidate.age - span) for candidate in pasts])]
        if earlier is previous:
            break
        longer = fit(earlier, *guesses[1:], velocity)
        if longer.fitting > max(_MIN_FITTING, needed):
            past, best = earlier, longer
            lag = _ACCELERATION * (earlier.age - previous.age) / 2
            # The next frames measure much of the same span again, so this one counts for less.
            repeated = longer.covariance * math.sqrt(earlier.age / previous.age)
            velocity, covariance = _fused(velocity, covariance, longer.velocity, repeated, lag**2)
            break
    if not covariance.trace() < _USELESS**2:
        return None

    # The track has a prior of its own, so the fit's is taken out of the yaw rate again.
    alone = 1 / best.yaw_variance - usual_yaw**-2
    yaw_rate, yaw_variance = 0.0, 1e4
    if rigid and alone > 1:
        yaw_rate, yaw_variance = (
            float(best.twist[3:] @ down) / past.age / best.yaw_variance / alone,
            2 / alone + 0.03**2,
        )
    (x, y, z), (a, b, c) = (pivot - centre).tolist(), down.tolist()
    sweep = np.array([y * c - z * b, z * a - x * c, x * b - y * a])
    _, at_rest = linearised(points, previous.detail[0], FINE, intrinsics, previous.past_from_current, np.zeros(6))
    return Motion(
        velocity, covariance, yaw_rate, yaw_variance, sweep, previous.age,
        previous.past_from_current @ _matrix(last.twist, pivot),
        at_rest - last.cost,
    )  # fmt: skip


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
    information: Array,
    fitting: float,
    ego: Array,
    twist: Array,
    view: Array,
    pivot: Array,
    down: Array,
    intrinsics: tuple[float, ...],
) -> tuple[Array, float]:
    """Of the displacement: the fit's own, the camera's motion, and what an error in depth does. Then of the turn."""
    focal, focal_baseline, depth = intrinsics[0], intrinsics[4], pivot[2]
    sideways = (_SHIFT_ERROR * depth / focal) ** 2 + (ego[3, 3] + ego[4, 4]) / 2 * depth**2
    along = (_DISPARITY_CHANGE_ERROR * depth / focal_baseline) ** 2
    scale = (DISPARITY_ERROR * depth / focal_baseline) ** 2 + 0.015**2
    # A poor fit is often a wrong one, which its own curvature does not show.
    doubt, covariance, unit = (0.8 / max(fitting, 0.01)) ** 4, np.empty((3, 3)), np.eye(6)
    for i in range(3):
        own = solve(information, unit[i])
        for j in range(3):
            relative = (twist[i] + view[i, 3]) * (twist[j] + view[j, 3])
            systematic = (i == j) * sideways + along * pivot[i] * pivot[j] + scale * relative
            covariance[i, j] = doubt * own[j] + ego[i, j] + systematic
    turn = solve(information, np.array([0, 0, 0, down[0], down[1], down[2]]))
    return covariance, turn[3] * down[0] + turn[4] * down[1] + turn[5] * down[2]


@compiled
def _fused(first: Array, spread: Array, second: Array, other_spread: Array, lag_variance: float) -> tuple[Array, Array]:
    total, value, covariance = np.empty((3, 3)), first.copy(), spread.copy()
    for i in range(3):
        for j in range(3):
            total[i, j] = spread[i, j] + other_spread[i, j] + (i == j) * lag_variance
    for i in range(3):
        gain = solve(total, spread[i])
        for j in range(3):
            value[i] += gain[j] * (second[j] - first[j])
            for k in range(3):
                covariance[i, k] -= gain[j] * spread[j, k]
    return value, covariance
