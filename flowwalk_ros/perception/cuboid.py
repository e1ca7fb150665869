"""An object's 3D box. A camera sees only the near sides, so the far ones come from the class's usual size."""

import math
from dataclasses import dataclass

import numpy as np

from ..arrays import Array, compiled
from .ground import Ground

# Length, width and height in metres, by COCO and KITTI class name.
_SIZES = {
    "car": (4.2, 1.75, 1.5), "van": (4.9, 1.9, 2.0), "truck": (6.0, 2.2, 2.5), "bus": (11.0, 2.5, 3.1),
    "tram": (15.0, 2.5, 3.4), "train": (15.0, 2.5, 3.4), "person": (0.55, 0.55, 1.7), "pedestrian": (0.55, 0.55, 1.7),
    "bicycle": (1.7, 0.55, 1.1), "cyclist": (1.7, 0.55, 1.7), "motorcycle": (2.0, 0.7, 1.2),
}  # fmt: skip
_ANGLES = 12


def usual_size(label: str) -> tuple[float, float, float] | None:
    return _SIZES.get(label.lower())


def is_vehicle(label: str) -> bool | None:
    """Whether it is a car or larger, and so turns as one piece; None for a class that is not known."""
    usual = usual_size(label)
    return None if usual is None else usual[0] > 3


@dataclass(frozen=True)
class Cuboid:
    centre: Array  # in the camera's axes
    size: Array  # length, width, height
    orientation: Array  # 3x3: the object's forward, left and up directions as columns


def fit_cuboid(points: Array, label: str, ground: Ground, direction: Array | None, certain: bool) -> Cuboid:
    """`direction` is where the object probably faces. Unless that is `certain`, its outline may overrule it."""
    hint = (0.0, 0.0, 1.0) if direction is None else ground.axes @ direction
    usual = usual_size(label)
    bounds = np.array([usual, usual]) * [[1], [1.5]] if usual else np.array([[0.3] * 3, [20.0] * 3])
    return Cuboid(*_fit(points, ground.axes, ground.height, bounds, math.atan2(hint[0], hint[2]), certain))


@compiled
def _fit(
    points: Array, axes: Array, floor: float, bounds: Array, hint: float, certain: bool
) -> tuple[Array, Array, Array]:
    every = len(points) // 48 + 1
    level = np.zeros((3, (len(points) + every - 1) // every))
    for n in range(level.shape[1]):
        for i in range(3):
            for j in range(3):
                level[i, n] += axes[i, j] * points[n * every, j]

    heading, lowest = hint, np.inf
    for step in range(0 if certain else _ANGLES):
        turn = (step - _ANGLES // 2) * math.pi / _ANGLES
        cost = _footprint(level, hint + turn, bounds)[0] + 0.05 * abs(math.sin(turn))
        if cost < lowest:
            heading, lowest = hint + turn, cost
    _, ahead, length, aside, width = _footprint(level, heading, bounds)

    top, bottom = _span(level[1])
    bottom = floor if abs(bottom - floor) < 0.9 else bottom + 0.15 * (bottom - top)
    height = min(max(bottom - top + 0.1, 0.8 * bounds[0, 2]), 1.3 * bounds[1, 2])
    sine, cosine = math.sin(heading), math.cos(heading)
    centre, orientation = np.empty(3), np.empty((3, 3))
    for i in range(3):
        forward, right = sine * axes[0, i] + cosine * axes[2, i], cosine * axes[0, i] - sine * axes[2, i]
        centre[i] = ahead * forward + aside * right + (bottom - height / 2) * axes[1, i]
        orientation[i, 0], orientation[i, 1], orientation[i, 2] = forward, -right, -axes[1, i]
    return centre, np.array([length, width, height]), orientation


@compiled
def _footprint(level: Array, heading: float, bounds: Array) -> tuple[float, float, float, float, float]:
    """How badly the points fit the near sides of a box at `heading`; then its middle and size along and across."""
    sine, cosine, count = math.sin(heading), math.cos(heading), level.shape[1]
    turned, gaps, result = np.empty(count), np.full(count, 0.6), np.empty(4)
    cost = 0.0
    for axis in range(2):
        for n in range(count):
            turned[n] = (
                sine * level[0, n] + cosine * level[2, n] if axis == 0 else cosine * level[0, n] - sine * level[2, n]
            )
        low, high = _span(turned)
        size = min(max(high - low, bounds[0, axis]), bounds[1, axis])
        cost += 0.3 * max(high - low - bounds[0, axis], 0)
        result[2 * axis] = low + size / 2 if low > 0 else high - size / 2 if high < 0 else (low + high) / 2
        result[2 * axis + 1] = size
        for n in range(count if low > 0 or high < 0 else 0):
            gaps[n] = min(gaps[n], abs(turned[n] - (low if low > 0 else high)))
    return cost + gaps.sum() / count, result[0], result[1], result[2], result[3]


@compiled
def _span(values: Array) -> tuple[float, float]:
    """The second lowest and second highest value, so that one stray point at either end does no harm."""
    lowest = low = np.inf
    highest = high = -np.inf
    for value in values:
        lowest, low = min(lowest, value), min(low, max(lowest, value))
        highest, high = max(highest, value), max(high, min(highest, value))
    return (low, high) if len(values) > 3 else (lowest, highest)
