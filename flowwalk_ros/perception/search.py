"""A search over every motion along the ground, for an object that is too fast or too hidden for the walk."""

import numpy as np

from ..arrays import Array, compiled
from .points import BIAS, BRIGHTNESS
from .sampling import moved, unsigned

_POINTS = 48
_ALONG_STEPS, _MOST_SHIFTS = 5, 70  # to each side
_WORST = 6.0  # of band-passed brightness


@compiled
def search_velocity(
    points: Array,
    coarse: Array,
    intrinsics: tuple[float, ...],
    view: Array,
    pivot: Array,
    axes: Array,
    span: float,
    fastest: float,
) -> Array:
    """The velocity under which `points` look most like the half-size detail of the frame `span` seconds ago.

    `view` takes still points to that frame, and `axes` are the ground's. `fastest` bounds each component.
    """
    fx, fy, cx, cy, focal_baseline = intrinsics
    step = 2 * pivot[2] / fx  # metres across the view that make one cell
    shifts = min(int(fastest * span / step), _MOST_SHIFTS)
    best, lowest = np.zeros(3), np.inf
    for along in range(-_ALONG_STEPS, _ALONG_STEPS + 1):
        ahead, costs = along * fastest * span / _ALONG_STEPS, np.zeros(2 * shifts + 1)
        for n in range(0, len(points), len(points) // _POINTS + 1):
            x, y, z = moved(
                view,
                points[n, 0] + ahead * axes[2, 0],
                points[n, 1] + ahead * axes[2, 1],
                points[n, 2] + ahead * axes[2, 2],
            )
            inverse = 1 / max(z, 0.05)
            row, per_shift = (y * inverse * fy + cy) / 2 + 0.5, step * inverse * fx / 2
            for eye in range(2):
                middle = (x * inverse * fx + cx - eye * (focal_baseline * inverse - points[n, BIAS])) / 2 + 0.5
                own = points[n, BRIGHTNESS + 2 + eye]
                for shift in range(len(costs)):
                    column = middle + (shift - shifts) * per_shift
                    seen = 0 <= row < coarse.shape[1] and 0 <= column < coarse.shape[2]
                    miss = abs(coarse[eye, unsigned(row), unsigned(column)] - own) if seen else _WORST
                    costs[shift] += min(miss, _WORST)
        shift = int(costs.argmin())
        if costs[shift] < lowest:
            lowest = costs[shift]
            for i in range(3):
                best[i] = (ahead * axes[2, i] + (shift - shifts) * step * axes[0, i]) / -span
    return best
