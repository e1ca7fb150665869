"""A Kalman filter on an object's velocity and yaw rate, in the world's axes.

The two belong together: a vehicle whose course bends is turning, even where the images of it do not
show that, and the turn says how its centre moves given its visible side.
"""

import math

import numpy as np

from ..arrays import Array, compiled
from .alignment import solve

MOVING = 11.3  # chi-square with three degrees of freedom, at 99 %
_ALONG, _ACROSS, _UPWARD = 0.5, 0.12, 0.1  # growth of the velocity's variance per second
_STEERING = 0.12  # the same for the yaw rate
_STRAIGHTENING = 3.0  # seconds
_USUAL_YAW_VARIANCE = 0.15**2


def initial(usual_speed: float, rigid: bool) -> tuple[Array, Array]:
    """The state and covariance of an object of which only the class is known."""
    return np.zeros(4), np.diag([*[usual_speed**2] * 3, _USUAL_YAW_VARIANCE * rigid])


@compiled
def predict(state: Array, covariance: Array, up: Array, interval: float, rigid: bool) -> None:
    """In place. What is not `rigid` changes course without turning."""
    turn, speed = _cross(up, state), math.sqrt(state[0] ** 2 + state[1] ** 2 + state[2] ** 2)
    steered = min(speed / 2, 1.0) * rigid
    slope = np.eye(4)
    for i in range(3):
        slope[i, 3] = turn[i] * interval
    slope[3, 3] = math.exp(-interval / _STRAIGHTENING)
    spread = _product(_product(slope, covariance), slope.T.copy())
    for i in range(4):
        for j in range(4):
            covariance[i, j] = spread[i, j]
            if i < 3 and j < 3:
                sideways = turn[i] * turn[j] / (speed**2 + 1e-9) * steered
                covariance[i, j] += (
                    _ALONG * (i == j) + (_ACROSS - _ALONG) * sideways + (_UPWARD - _ALONG) * up[i] * up[j]
                ) * interval
    covariance[3, 3] += _STEERING * interval * (0.1 * rigid + 0.9 * steered)
    for i in range(3):
        state[i] += turn[i] * state[3] * interval
    state[3] *= slope[3, 3]


@compiled
def correct(
    state: Array, covariance: Array, up: Array, measured: Array, noise: Array, sweep: Array, span: float
) -> None:
    """In place, from a `Motion`'s velocity and yaw rate. That velocity is the one of half a `span` ago."""
    slope, turn = np.eye(4), _cross(up, state)
    for i in range(3):
        slope[i, 3] = sweep[i] - turn[i] * span / 2
    surprise = measured.copy()
    for i in range(4):
        for j in range(4):
            surprise[i] -= slope[i, j] * state[j]
    doubt = blame = 0.0
    for _ in range(2):
        shared = _product(slope, covariance)
        expected = _product(shared, slope.T.copy())
        for i in range(4):
            for j in range(4):
                expected[i, j] += noise[i, j] + (1 - blame) * doubt * surprise[i] * surprise[j]
        weighted, excess = solve(expected, surprise), 0.0
        for i in range(4):
            excess += weighted[i] * surprise[i] / MOVING
        if excess <= 1 or doubt:
            break
        # One of the two is wrong, more likely the vaguer. Widen both, so that the next frame can settle which.
        doubt, own, whole = 1 - 1 / excess, 0.0, 0.0
        for i in range(3):
            for j in range(3):
                own += surprise[i] * covariance[i, j] * surprise[j]
                whole += surprise[i] * (covariance[i, j] + noise[i, j]) * surprise[j]
        blame = own / (whole + 1e-12)
        for i in range(3):
            for j in range(3):
                covariance[i, j] += blame * doubt * surprise[i] * surprise[j]
    for i in range(4):
        gain = solve(expected, shared[:, i].copy())
        for j in range(4):
            state[i] += gain[j] * surprise[j]
            for k in range(4):
                covariance[i, k] -= gain[j] * shared[j, k]


@compiled
def _cross(a: Array, b: Array) -> tuple[float, float, float]:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@compiled
def _product(a: Array, b: Array) -> Array:
    result = np.zeros((4, 4))
    for i in range(4):
        for j in range(4):
            for k in range(4):
                result[i, j] += a[i, k] * b[k, j]
    return result
