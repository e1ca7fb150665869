"""Direct alignment: the rigid motion under which points look the same in an earlier frame's two images.

Each eye is compared with itself across time. An error in a point's disparity then cancels, and so does any difference
between the two cameras. The camera's motion and each object's are rows of this one fit.
"""

from typing import Any

import warp as wp

from ...kernels import Record, block_sum, kernel
from .algebra import (
    NEAREST,
    Mat66,
    Mat88,
    Pinhole,
    Vec6,
    Vec8,
    block_of,
    inverse6,
    normal_equations,
    project,
    shift_of,
    term,
    twist_matrix,
)
from .detail import Detail, Strips, sample_with_gradient
from .points import Point
from .rows import Rows, row_of

FINE, COARSE = 0, 1
MOST_STARTS = 3
Starts: Any = wp.types.matrix((MOST_STARTS, 6), wp.float32)
_Tried: Any = wp.types.matrix((2 * MOST_STARTS, 3), wp.float32)
_NOISE = 0.7  # of band-passed brightness
_SLIP = 0.25  # pixels by which a point may miss its place without being an outlier
_CONTRAST_ERROR = 0.095  # the share by which a point's brightness changes from frame to frame
_UNSEEN_COST = 0.6  # a little more than a point that barely fits, so that leaving the image gains nothing
_FEW_POINTS = 60  # are enough to compare starts
_COARSE_STEPS, _TRIAL_STEPS = 5, 3
_CONVERGED = 0.1  # the gain in log likelihood below which a descent ends
_DEPTH_VISIBILITY = 0.25  # motion in depth shifts the image by about this share of motion across


@wp.struct
class Problem(Record):
    """A point moves by the twist about `pivot`, and `view` then takes it to the frame in `slot`."""

    starts: Starts
    start_count: int  # 0 where there is nothing to fit
    points: int  # how many of the row's points take part
    slot: int
    view: wp.mat44
    pivot: wp.vec3
    prior: Mat66  # the information that pulls the twist to zero
    steps: int  # the most that the last descent may take
    independent: float  # neighbouring points err together, so all count as no more than this many


@wp.struct
class Fit(Record):
    twist: Vec6
    information: Mat66
    cost: float  # the mean robust cost, from 0 to 1
    fitting: float  # the share of residuals that fit; 0 where there was nothing to fit


@wp.func
def residual_term(
    camera: Pinhole, image: Strips, level: int, eye: int, point: Point, moved: wp.vec3, centre: wp.vec3, view: wp.mat44
) -> tuple[Vec8, float, float]:
    """The `term` of a point that has `moved`, its weight, and how well it fits, from 0 to 1."""
    shrink, seen = wp.where(level == COARSE, 0.5, 1.0), wp.transform_point(view, moved)
    place = project(camera, seen)
    disparity = place[2] - point.bias - point.bias_slope * (place[0] - point.x)
    x, y = place[0] - float(eye) * disparity, place[1]
    last_x, last_y = float(image.shape[1] - 2), float(image.shape[0] - 2)
    if not (x * shrink >= 1.0 and x * shrink < last_x and y * shrink >= 1.0 and y * shrink < last_y):
        return Vec8(), 0.0, 1.0 - _UNSEEN_COST
    found, own = sample_with_gradient(image, x * shrink, y * shrink), point.brightness[2 * level + eye]
    residual, across, down = found[0] - own, found[1], found[2]
    # The point's own contrast sets the scale, so that a blank place gains nothing by being blank.
    variance = _NOISE * _NOISE + _SLIP * _SLIP * (across * across + down * down)
    variance += _CONTRAST_ERROR * _CONTRAST_ERROR * own * own
    kept = 4.0 * variance / (4.0 * variance + residual * residual)  # Geman-McClure
    slope = wp.vec3(across * camera.fx, down * camera.fy, -across * (x - camera.cx) - down * (y - camera.cy))
    slope = slope * (shrink / wp.max(seen[2], NEAREST)) * block_of(view, 0)
    return term(slope, moved - centre, residual), kept * wp.sqrt(kept) / variance, kept


@wp.func
def _descend(
    camera: Pinhole,
    detail: Detail,
    level: int,
    points: wp.array[Point],
    stride: int,
    problem: Problem,
    start: Vec6,
    steps: int,
    lane: int,
) -> Fit:
    """Gauss-Newton on every `stride`th point. The cost and the fitting share are those before the last step."""
    images, fit = wp.where(level == COARSE, detail.coarse, detail.fine)[problem.slot], Fit()
    count = float((problem.points + stride - 1) // stride)
    worth, twist = wp.min(problem.independent / count, 0.5), Vec6(start)
    for _ in range(steps):
        motion, centre = twist_matrix(twist, problem.pivot), problem.pivot + shift_of(twist)
        products, scores = Mat88(), wp.vec2()
        for n in range(lane * stride, problem.points, wp.block_dim() * stride):
            point = points[n]
            moved = wp.transform_point(motion, point.position)
            for eye in range(2):
                row, weight, kept = residual_term(camera, images[eye], level, eye, point, moved, centre, problem.view)
                products += wp.outer(row * weight, row)
                scores += wp.vec2(1.0 - kept, wp.where(kept > 0.5, 1.0, 0.0))
        information, gradient = normal_equations(block_sum(products) * worth)
        scores = block_sum(scores) / (2.0 * count)
        fit.information = information + problem.prior
        fit.cost = scores[0]
        fit.fitting = scores[1]
        gradient += problem.prior * twist
        step = inverse6(fit.information) * gradient
        twist -= step
        if not wp.dot(step, gradient) > _CONVERGED:
            break
    fit.twist = twist
    return fit


@wp.func
def _is_among(twist: Vec6, tried: _Tried, count: int, pixel: float) -> bool:
    """Whether it shifts the image by less than a pixel from a twist that was tried."""
    for n in range(count):
        if wp.length(wp.cw_mul(shift_of(twist) - tried[n], wp.vec3(1.0, 1.0, _DEPTH_VISIBILITY))) < pixel:
            return True
    return False


@kernel
def align(
    rows: Rows,
    camera: Pinhole,
    detail: Detail,
    points: wp.array2d[Point],
    problems: wp.array[Problem],
    fits: wp.array[Fit],
) -> None:
    """For each row: try every start on a few points, and refine the best on all."""
    block, lane = wp.tid()
    n = row_of(rows, block)
    if n < 0:
        return
    problem, fit = problems[n], Fit()
    few, pixel = problem.points // _FEW_POINTS + 1, wp.max(problem.pivot[2], 1.0) / camera.fx
    best, lowest, tried, count = Vec6(problem.starts[0]), float(wp.inf), _Tried(), int(0)
    # Each start is tried as it is, and then from the coarse level, which sees past a small object's outline.
    fresh = bool(True)
    for trial in range(2 * problem.start_count):
        start = problem.starts[trial // 2]
        if trial % 2 == 0:
            fresh = not _is_among(start, tried, count, pixel)
        elif fresh:
            start = _descend(camera, detail, COARSE, points[n], few, problem, start, _COARSE_STEPS, lane).twist
        if not fresh or _is_among(start, tried, count, pixel):
            continue
        attempt = _descend(camera, detail, FINE, points[n], few, problem, start, _TRIAL_STEPS, lane)
        tried[count] = shift_of(attempt.twist)
        count += 1
        if attempt.cost < lowest:
            best = attempt.twist
            lowest = attempt.cost
    if problem.start_count > 0:
        fit = _descend(camera, detail, FINE, points[n], 1, problem, best, problem.steps, lane)
    if lane == 0:
        fits[n] = fit


@wp.func
def cost_at_rest(camera: Pinhole, detail: Detail, points: wp.array[Point], problem: Problem, lane: int) -> float:
    """The `Fit.cost` that the points have if they do not move."""
    total = float(0.0)
    for n in range(lane, 2 * problem.points, wp.block_dim()):
        point, image = points[n // 2], detail.fine[problem.slot, n % 2]
        _row, _weight, kept = residual_term(camera, image, FINE, n % 2, point, point.position, wp.vec3(), problem.view)
        total += 1.0 - kept
    return block_sum(total) / float(2 * problem.points)
