"""An object's velocity over the ground, by direct alignment with earlier frames.

1. Align with the previous frame: from the track's velocity, from the object network's 3D flow, and from rest.
2. Where that fits badly, search every motion along the ground, and align from the best.
3. Align with an older frame too, since a change of depth shows only over a longer span. If that fails on a fast camera,
   take the span that a slow one has.
4. Weigh the short and the long fit against each other, in each direction.
5. For a person, also weigh in how far the middle of its points has travelled: see `ranging.py`.
"""

from typing import Any

import warp as wp

from ...engines.device import Step
from ...kernels import Record, block_sum, kernel
from ..geometry.algebra import Pinhole, isotropic, shift_of, turn_of, twist_matrix, twist_of, with_blocks
from ..geometry.alignment import Fit, Problem, Starts, align, cost_at_rest
from ..geometry.detail import Detail
from ..geometry.points import Point
from ..geometry.rows import Rows, row_of
from ..scene.buffers import SceneBuffers
from ..scene.state import LOST, Frame, Past, Scene
from .classes import is_vehicle, walks
from .noise import GAIT, YAW_UNSEEN, displacement_covariance, lag_covariance, wanted_span, yaw_measurement
from .ranging import surface_of, with_ranging
from .records import MIN_POINTS, MOST_TARGETS, Box3, Motion, Target
from .search import search_shift

_SHORT, _SEARCHED, _LONG, _FALLBACK, _FITS = range(5)
_MIN_FITTING, _POOR_FITTING = 0.42, 0.6  # shares of the points; a third fit by chance, and limbs never fit well
_SEARCH_MARGIN, _SEARCH_FITTING = 0.12, 0.5  # among so many motions, one fits a little better by chance
_KEPT_FITTING = 0.7  # of the short fit's share, which a long fit must reach
_FASTEST_VEHICLE, _FASTEST_OTHER = 30.0, 8.0  # m/s, for the search
_SHORTEST_SPAN = 0.09  # seconds
_INDEPENDENT, _STEPS = 40.0, 8
_UPPER_BODY = 0.55  # of a walker's box. Legs swing at twice its speed, or stand still
_USELESS = 6.0  # m/s of spread
# The prior, as spreads per second: road users stay on the ground, and only vehicles turn, about the vertical.
_SPEED, _CLIMB, _CLIMB_PER_SPEED, _CLIMB_WITHOUT_GROUND = 20.0, 0.15, 0.04, 10.0
_YAW_RATE, _TILT_RATE = 0.4, 0.02


@wp.struct
class _Fits(Record):
    """What every kernel here reads. Problems and fits are indexed by the kind of fit, and then by target."""

    camera: Pinhole
    detail: Detail
    frame: wp.array[Frame]
    scene: wp.array[Scene]
    slots: wp.array[int]
    pasts: wp.array[Past]
    targets: wp.array[Target]
    guesses: wp.array[wp.vec3]
    points: wp.array2d[Point]
    counts: wp.array[int]
    problems: wp.array2d[Problem]
    fits: wp.array2d[Fit]


class MotionFits:
    def __init__(self, buffers: SceneBuffers, targets: wp.array, guesses: wp.array, points: wp.array, counts: wp.array):
        self._device, self._all = buffers.device, (given := _Fits())
        given.camera, given.detail, given.pasts = buffers.camera, buffers.detail, buffers.pasts
        given.frame, given.scene, given.slots = buffers.frame.array, buffers.scene.array, buffers.slots.array
        given.targets, given.guesses, given.points, given.counts = targets, guesses, points, counts
        given.problems, given.fits = (self._device.zeros((_FITS, MOST_TARGETS), record) for record in (Problem, Fit))

    def steps(self, size: int, rows: Any, cuboids: wp.array, motions: wp.array) -> list[Step]:
        blocks, threads, given = self._device.blocks, self._device.threads, self._all

        def aligning(fit: int) -> Step:
            return blocks(
                align, size, rows, given.camera, given.detail, given.points, given.problems[fit], given.fits[fit]
            )

        return [
            *(blocks(_pose_short, size, rows, given), aligning(_SHORT)),
            *(blocks(_pose_searched, size, rows, given), aligning(_SEARCHED)),
            *(threads(_pose_long, size, rows, given, _LONG), aligning(_LONG)),
            *(threads(_pose_long, size, rows, given, _FALLBACK), aligning(_FALLBACK)),
            blocks(_conclude, size, rows, given, cuboids, motions),
        ]


@wp.func
def _past(given: _Fits, past: int) -> Past:
    """The `past`th newest frame of the ring."""
    return given.pasts[given.slots[past]]


@wp.func
def _usual_yaw_rate(target: Target) -> float:
    return wp.where(is_vehicle(target.kind), _YAW_RATE, _TILT_RATE)


@wp.func
def _posed(given: _Fits, n: int, pivot: wp.vec3, points: int, past: int, velocities: wp.mat33, count: int) -> Problem:
    """Against the `past`th newest frame, from `count` velocities. The first start turns at the track's yaw rate."""
    target, span, down = given.targets[n], given.frame[0].ages[past], given.scene[0].ground_axes[1]
    starts, problem = Starts(), Problem()
    for start in range(count):
        starts[start] = twist_of(-span * velocities[start], wp.where(start == 0, span * target.yaw_rate, 0.0) * down)
    speed = wp.max(wp.length(velocities[0]), wp.length(velocities[1]))
    climb = wp.where(
        wp.isfinite(given.scene[0].ground_height), _CLIMB + _CLIMB_PER_SPEED * speed, _CLIMB_WITHOUT_GROUND
    )
    vertical, yaw_rate = wp.outer(down, down), _usual_yaw_rate(target)
    level = isotropic(1.0) - vertical
    shift = vertical / (climb * climb) + level / (_SPEED * _SPEED)
    turn = vertical / (yaw_rate * yaw_rate) + level / (_TILT_RATE * _TILT_RATE)
    problem.starts = starts
    problem.start_count = count
    problem.points = points
    problem.pivot = pivot
    problem.slot = given.slots[past]
    problem.view = _past(given, past).past_from_current
    problem.prior = with_blocks(shift, turn) / (span * span)
    problem.steps = _STEPS
    problem.independent = _INDEPENDENT
    return problem


@kernel
def _pose_short(rows: Rows, given: _Fits) -> None:
    block, lane = wp.tid()
    n = row_of(rows, block)
    if n < 0:
        return
    target = given.targets[n]
    count = given.counts[n]
    problem = Problem()
    if count >= MIN_POINTS and given.scene[0].ego_source != LOST:
        waist, upper, total = wp.lerp(target.box[1], target.box[3], _UPPER_BODY), int(0), wp.vec3()
        for point in range(lane, count, wp.block_dim()):
            upper += wp.where(given.points[n, point].y < waist, 1, 0)
        upper = block_sum(upper)
        count = wp.where(walks(target.kind) and upper >= MIN_POINTS, upper, count)  # points run from the top down
        for point in range(lane, count, wp.block_dim()):
            total += given.points[n, point].position
        velocities = wp.mat33()
        velocities[0] = target.velocity
        if target.inspected == 1:
            velocities[target.has_velocity] = given.guesses[n]
        starts = target.has_velocity + target.inspected + 1
        problem = _posed(given, n, block_sum(total) / float(count), count, 1, velocities, starts)
    if lane == 0:
        given.problems[_SHORT, n] = problem


@kernel
def _pose_searched(rows: Rows, given: _Fits) -> None:
    block, lane = wp.tid()
    n = row_of(rows, block)
    if n < 0:
        return
    problem = given.problems[_SHORT, n]
    vehicle = is_vehicle(given.targets[n].kind)
    poor = given.fits[_SHORT, n].fitting < wp.where(vehicle, _POOR_FITTING, _MIN_FITTING)
    problem.start_count = wp.where(poor, wp.min(problem.start_count, 1), 0)
    if problem.start_count == 1:
        reach, starts = given.frame[0].interval * wp.where(vehicle, _FASTEST_VEHICLE, _FASTEST_OTHER), Starts()
        shift = search_shift(
            given.camera, given.detail, given.points[n], problem, given.scene[0].ground_axes, reach, lane
        )
        starts[0] = twist_of(shift, turn_of(problem.starts[0]))
        problem.starts = starts
    if lane == 0:
        given.problems[_SEARCHED, n] = problem


@wp.func
def _short_fit(given: _Fits, n: int) -> Fit:
    needed = wp.max(given.fits[_SHORT, n].fitting + _SEARCH_MARGIN, _SEARCH_FITTING)
    return given.fits[wp.where(given.fits[_SEARCHED, n].fitting > needed, _SEARCHED, _SHORT), n]


@wp.func
def _long_fit_holds(given: _Fits, n: int) -> bool:
    return given.fits[_LONG, n].fitting > wp.max(_MIN_FITTING, _KEPT_FITTING * _short_fit(given, n).fitting)


@wp.func
def _past_for(given: _Fits, n: int, fit: int) -> int:
    """Which frame of the ring, counted from the newest, is nearest to the span of this kind of long fit."""
    span = wp.max(wanted_span(given.camera, given.problems[_SHORT, n].pivot[2]), _SHORTEST_SPAN)
    span = wp.min(wp.where(fit == _LONG, span, _SHORTEST_SPAN), given.targets[n].in_view + 1.0e-3)
    ages, best = given.frame[0].ages, int(1)
    for past in range(2, given.frame[0].frames):
        if _past(given, past).linked == 1 and wp.abs(ages[past] - span) < wp.abs(ages[best] - span):
            best = past
    return best


@kernel
def _pose_long(rows: Rows, given: _Fits, fit: int) -> None:
    n = row_of(rows, wp.tid())
    if n < 0:
        return
    short, first, past, problem = _short_fit(given, n), given.problems[_SHORT, n], _past_for(given, n, fit), Problem()
    needed = fit == _LONG or not (_long_fit_holds(given, n) or past == _past_for(given, n, _LONG))
    if needed and past > 1 and short.fitting > _MIN_FITTING:
        target, velocities = given.targets[n], wp.mat33()
        velocities[0] = target.velocity
        velocities[target.has_velocity] = shift_of(short.twist) / -given.frame[0].interval
        problem = _posed(given, n, first.pivot, first.points, past, velocities, target.has_velocity + 1)
    given.problems[fit, n] = problem


@wp.func
def _aligned(given: _Fits, n: int, centre: wp.vec3, lane: int) -> Motion:
    """What the short fit and the best long one say together."""
    target, problem, short, motion = given.targets[n], given.problems[_SHORT, n], _short_fit(given, n), Motion()
    interval, down, previous = given.frame[0].interval, given.scene[0].ground_axes[1], given.pasts[problem.slot]
    velocity = shift_of(short.twist) / -interval
    covariance = displacement_covariance(given.camera, short, problem.pivot, previous) / (interval * interval)
    kind, best, span = wp.where(_long_fit_holds(given, n), _LONG, _FALLBACK), Fit(), float(interval)
    best = short
    if given.fits[kind, n].fitting > _MIN_FITTING:
        past = _past_for(given, n, kind)
        best = given.fits[kind, n]
        span = given.frame[0].ages[past]
        longer = displacement_covariance(given.camera, best, problem.pivot, _past(given, past))
        # The next frames measure much of the same span again, so this one counts for less. It also lags.
        longer = longer * (wp.sqrt(span / interval) / (span * span)) + lag_covariance(span, interval)
        gain = covariance * wp.inverse(covariance + longer)
        velocity += gain * (shift_of(best.twist) / -span - velocity)
        covariance -= gain * covariance
    motion.velocity = velocity
    motion.covariance = covariance
    yaw_rate, yaw_variance = yaw_measurement(best, down, span, _usual_yaw_rate(target), is_vehicle(target.kind))
    motion.yaw_rate = yaw_rate
    motion.yaw_variance = yaw_variance
    motion.sweep = wp.cross(problem.pivot - centre, down)
    motion.aligned = 1
    motion.previous_from_current = problem.view * twist_matrix(short.twist, problem.pivot)
    motion.advantage = cost_at_rest(given.camera, given.detail, given.points[n], problem, lane) - short.cost
    return motion


@kernel
def _conclude(rows: Rows, given: _Fits, cuboids: wp.array[Box3], motions: wp.array[Motion]) -> None:
    block, lane = wp.tid()
    n = row_of(rows, block)
    if n < 0:
        return
    target, fitting, motion = given.targets[n], _short_fit(given, n).fitting, Motion()
    interval, down = given.frame[0].interval, given.scene[0].ground_axes[1]
    motion.covariance = isotropic(_SPEED * _SPEED) + wp.outer(down, down) * (_CLIMB * _CLIMB - _SPEED * _SPEED)
    motion.yaw_variance = YAW_UNSEEN
    if fitting > _MIN_FITTING:
        motion = _aligned(given, n, cuboids[n].centre, lane)
    if walks(target.kind) and given.counts[n] >= MIN_POINTS:
        motion.surface = surface_of(given.camera, given.points[n], given.counts[n], cuboids[n].centre, lane)
        # Without a fit, only a new box vouches that these are the person's points.
        if target.since_ranged > 0.0 and (fitting > _MIN_FITTING or target.confirmed == 1):
            doubt = wp.clamp((_POOR_FITTING - fitting) / (_POOR_FITTING - _MIN_FITTING), 0.0, 1.0)
            motion = with_ranging(given.camera, target, motion, down, interval, doubt)
        motion.covariance = motion.covariance + isotropic(GAIT * GAIT)
    motion.measured = int(wp.trace(motion.covariance) < _USELESS * _USELESS)
    if lane == 0:
        motions[n] = motion
