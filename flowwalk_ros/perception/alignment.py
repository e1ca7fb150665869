"""Direct alignment: the rigid motion under which points look the same in the other frame's two images.

Each eye is compared with itself across time. An error in a point's disparity then cancels, and so
does any difference between the two cameras. The camera's motion and each object's use this one fit.
"""

import math
from typing import Any

import numpy as np

from ..arrays import Array, compiled, inlined
from .points import BIAS, BIAS_SLOPE, BRIGHTNESS, X
from .sampling import moved, unsigned

Vector = tuple[float, float, float]
SCALE, RESIDUAL, WEIGHT = 6, 7, 8  # rows of a table of terms
_NOISE = 0.7  # of band-passed brightness
_SLIP = 0.25  # pixels by which a point may miss its place without being an outlier
_UNSEEN_COST = 0.6
_COARSE_POINTS = 60
# NumPy integers, since the compiler makes another copy of a function for each plain constant passed to it.
_LEVELS = np.arange(2)
FINE, COARSE = _LEVELS[0], _LEVELS[1]
_STEPS = np.array([5, 3, 8])  # on the coarse level, in comparing starts, and for the best


@inlined
def twist_matrix(twist: Array, pivot: Array) -> Array:
    """The 4x4 motion that turns by `twist[3:]` about `pivot`, and shifts by `twist[:3]`."""
    x, y, z = twist[3], twist[4], twist[5]
    angle = math.sqrt(x * x + y * y + z * z) + 1e-12
    a, b, c = math.sin(angle) / angle, 2 * (math.sin(angle / 2) / angle) ** 2, math.cos(angle)
    matrix = np.zeros((4, 4))
    matrix[0, 0], matrix[0, 1], matrix[0, 2] = c + b * x * x, b * x * y - a * z, b * x * z + a * y
    matrix[1, 0], matrix[1, 1], matrix[1, 2] = b * x * y + a * z, c + b * y * y, b * y * z - a * x
    matrix[2, 0], matrix[2, 1], matrix[2, 2] = b * x * z - a * y, b * y * z + a * x, c + b * z * z
    turned = moved(matrix, pivot[0], pivot[1], pivot[2])
    for axis in range(3):
        matrix[axis, 3] = pivot[axis] - turned[axis] + twist[axis]
    matrix[3, 3] = 1
    return matrix


@inlined
def set_term(terms: Array, n: int, slope: Vector, arm: Vector, residual: float, weight: float) -> None:
    """Column `n` of `terms`: a residual that changes by `slope` per metre that a point at `arm` from the pivot moves.

    The rows are its change with the twist's six numbers and with the point's scale, then the residual and its weight.
    """
    (x, y, z), column = slope, unsigned(n)
    terms[0, column], terms[1, column], terms[2, column] = x, y, z
    terms[3, column], terms[4, column], terms[5, column] = (
        arm[1] * z - arm[2] * y,
        arm[2] * x - arm[0] * z,
        arm[0] * y - arm[1] * x,
    )
    terms[SCALE, column], terms[RESIDUAL, column], terms[WEIGHT, column] = (
        x * arm[0] + y * arm[1] + z * arm[2],
        residual,
        weight,
    )


@compiled
def normal_equations(terms: Array) -> tuple[Array, Array]:
    """For the twist."""
    normal, gradient = np.empty((6, 6)), np.empty(6)
    for i in range(6):
        for j in range(i, 7):
            total, other = 0.0, unsigned(j if j < 6 else RESIDUAL)
            for n in range(terms.shape[1]):
                total += terms[WEIGHT, n] * terms[i, n] * terms[other, n]
            if j < 6:
                normal[i, j] = normal[j, i] = total
            else:
                gradient[i] = total
    return normal, gradient


@compiled
def solve(matrix: Array, vector: Array) -> Array:
    """Gaussian elimination for a small positive definite system. LAPACK's overhead would exceed the work."""
    matrix, vector, size = matrix.copy(), vector.copy(), len(vector)
    for i in range(size):
        for j in range(size):
            if j != i:
                factor = matrix[j, i] / matrix[i, i]
                vector[j] -= factor * vector[i]
                for k in range(i, size):
                    matrix[j, k] -= factor * matrix[i, k]
    for i in range(size):
        vector[i] /= matrix[i, i]
    return vector


@compiled
def _linearise(
    points: Array, images: Array, level: int, intrinsics: tuple[float, ...], view: Array, twist: Array, pivot: Array
) -> tuple[Array, float, float]:
    """The terms at `twist`, left eye first; the mean robust cost; and the share of residuals that fit."""
    shrink = 0.5**level
    fx, fy, cx, cy, focal_baseline = intrinsics
    fx, fy, cx, cy, focal_baseline = fx * shrink, fy * shrink, cx * shrink, cy * shrink, focal_baseline * shrink
    motion = twist_matrix(twist, pivot)
    centre = moved(motion, pivot[0], pivot[1], pivot[2])
    terms, cost, fitting = np.zeros((WEIGHT + 1, 2 * len(points))), 0.0, 0
    for n in range(len(points)):
        mx, my, mz = moved(motion, points[n, 0], points[n, 1], points[n, 2])
        px, py, pz = moved(view, mx, my, mz)
        inverse = 1 / max(pz, 0.05)
        left, y = px * inverse * fx + cx, py * inverse * fy + cy
        disparity = (
            focal_baseline * inverse - points[n, BIAS] * shrink - points[n, BIAS_SLOPE] * (left - points[n, X] * shrink)
        )
        for eye in range(2):
            x = left - eye * disparity
            if not (1 <= x < images.shape[2] - 2 and 1 <= y < images.shape[1] - 2):
                cost += _UNSEEN_COST
                continue
            value, across, down = _with_gradient(images, eye, x, y)
            residual = value - points[n, BRIGHTNESS + 2 * level + eye]
            # The point's own contrast sets the scale, so that a blank place gains nothing by being blank.
            own = 0.3 * points[n, BRIGHTNESS + 2 * level + eye]
            variance = _NOISE**2 + _SLIP**2 * (across * across + down * down) + 0.1 * own * own
            kept = 1 / (1 + residual * residual / (4 * variance))  # Geman-McClure
            cost, fitting = cost + 1 - kept, fitting + (kept > 0.5)
            sx, sy = across * fx * inverse, down * fy * inverse
            sz = -(across * (x - cx) + down * (y - cy)) * inverse
            slope = (
                view[0, 0] * sx + view[1, 0] * sy + view[2, 0] * sz,
                view[0, 1] * sx + view[1, 1] * sy + view[2, 1] * sz,
                view[0, 2] * sx + view[1, 2] * sy + view[2, 2] * sz,
            )
            arm = (mx - centre[0], my - centre[1], mz - centre[2])
            set_term(terms, eye * len(points) + n, slope, arm, residual, kept * math.sqrt(kept) / variance)
    return terms, cost / (2 * len(points)), fitting / (2 * len(points))


@inlined
def _with_gradient(images: Array, eye: int, x: float, y: float) -> tuple[float, float, float]:
    """The bilinear value, and the central differences around it."""
    side, column, row = unsigned(eye), int(x), int(y)
    u, v = np.float32(x - column), np.float32(y - row)
    c0, c1, c2, c3 = unsigned(column - 1), unsigned(column), unsigned(column + 1), unsigned(column + 2)
    r0, r1, r2, r3 = unsigned(row - 1), unsigned(row), unsigned(row + 1), unsigned(row + 2)
    left, middle = (
        _mix(images[side, r1, c0], images[side, r2, c0], v),
        _mix(images[side, r1, c1], images[side, r2, c1], v),
    )
    beside, right = (
        _mix(images[side, r1, c2], images[side, r2, c2], v),
        _mix(images[side, r1, c3], images[side, r2, c3], v),
    )
    top, upper = (
        _mix(images[side, r0, c1], images[side, r0, c2], u),
        _mix(images[side, r1, c1], images[side, r1, c2], u),
    )
    lower, bottom = (
        _mix(images[side, r2, c1], images[side, r2, c2], u),
        _mix(images[side, r3, c1], images[side, r3, c2], u),
    )
    return _mix(middle, beside, u), _mix(beside - left, right - middle, u) / 2, _mix(lower - top, bottom - upper, v) / 2


@inlined
def _mix(first: float, second: float, share: Any) -> float:
    return first + (second - first) * share


@compiled
def _descend(
    points: Array,
    images: Array,
    level: int,
    intrinsics: tuple[float, ...],
    view: Array,
    start: Array,
    pivot: Array,
    prior: Array,
    independent: float,
    iterations: int,
) -> tuple[Array, Array, float, float]:
    """Gauss-Newton from `start`. Returns the twist, its information matrix, the cost and the fitting share."""
    twist, weight = start.copy(), min(independent / len(points), 0.5)
    for _ in range(iterations):
        terms, cost, fitting = _linearise(points, images, level, intrinsics, view, twist, pivot)
        normal, gradient = normal_equations(terms)
        for i in range(6):
            gradient[i] *= weight
            for j in range(6):
                gradient[i] += prior[i, j] * twist[j]
                normal[i, j] = normal[i, j] * weight + prior[i, j]
        step, progress = solve(normal, gradient), 0.0
        for i in range(6):
            twist[i] -= step[i]
            progress += step[i] * gradient[i]
        if progress < 0.1:
            break
    return twist, normal, cost, fitting


@compiled
def align(
    points: Array,
    fine: Array,
    coarse: Array,
    intrinsics: tuple[float, ...],
    view: Array,
    starts: Array,
    pivot: Array,
    prior: Array,
    independent: float,
) -> tuple[Array, Array, float, float]:
    """The best twist about `pivot` from any of `starts` (N, 6), as `_descend` returns it.

    A point moves by the twist, then `view` takes it to the other frame, whose detail is `fine` and
    `coarse`. `prior` is the information that pulls the twist to zero. Neighbouring points err
    together, so all of them count as no more than `independent` ones.
    """
    few = points[:: len(points) // _COARSE_POINTS + 1].copy()
    best, lowest = starts[0].copy(), np.inf
    tried, count = np.empty((2 * len(starts), 6)), 0
    pixel = max(pivot[2], 1.0) / intrinsics[0]  # in metres
    for n in range(len(starts)):
        start = starts[n].copy()
        if _is_among(start, tried[:count], pixel):
            continue
        rough = _descend(few, coarse, COARSE, intrinsics, view, start, pivot, prior, independent, _STEPS[0])[0]
        # The coarse level sees past a small object's outline, so a start may be better as it was.
        for candidate in (start, rough):
            if not _is_among(candidate, tried[:count], pixel):
                twist, _, cost, _ = _descend(
                    few, fine, FINE, intrinsics, view, candidate, pivot, prior, independent, _STEPS[1]
                )
                for i in range(6):
                    tried[count, i] = twist[i]
                count += 1
                if cost < lowest:
                    best, lowest = twist, cost
    return _descend(points, fine, FINE, intrinsics, view, best, pivot, prior, independent, _STEPS[2])


@inlined
def _is_among(twist: Array, others: Array, pixel: float) -> bool:
    """Whether it shifts the image by less than a pixel from one of `others`. Motion in depth shows far less."""
    found = False
    for n in range(len(others)):
        x, y, z = twist[0] - others[n, 0], twist[1] - others[n, 1], twist[2] - others[n, 2]
        found |= x * x + y * y + (0.25 * z) ** 2 < pixel * pixel
    return found


@compiled
def linearised(
    points: Array, images: Array, level: int, intrinsics: tuple[float, ...], view: Array, twist: Array
) -> tuple[Array, float]:
    """The terms and the cost at a `twist` about the camera."""
    terms, cost, _ = _linearise(points, images, level, intrinsics, view, twist, np.zeros(3))
    return terms, cost
