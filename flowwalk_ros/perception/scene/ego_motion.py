"""The camera's motion between two frames: RANSAC on the flow of still points, then direct alignment."""

from typing import Any

import warp as wp

from ...engines.device import Step
from ...kernels import Record, block_sum, kernel
from ..geometry.algebra import (
    NEAREST,
    Mat66,
    Mat88,
    Pinhole,
    Vec6,
    block_of,
    inverse6,
    isotropic,
    normal_equations,
    project,
    shift_of,
    term,
    twist_matrix,
    with_blocks,
    xy,
)
from ..geometry.alignment import Fit, Problem, Starts, align
from ..geometry.points import MOST_POINTS, Point
from ..geometry.sampling import at_pixel
from .buffers import SceneBuffers
from .state import LOST, ODOMETRY, VISION, Frame, Past, Scene
from .still_points import MIN_POINTS, StillPoints

_HYPOTHESES = 32
_SAMPLE, _JURY = 4, 150  # points that propose a motion, and points that judge it
_FLOW_ERROR_OF_WIDTH, _FLOW_ERROR_OF_LENGTH = 1e-3, 0.03  # the walk's usual error, as shares
_INDEPENDENT = 150.0
_STEPS = 30  # most fits need a few. From a poor flow, one that is cut short is several percent off in length
_MIN_FITTING = 0.3  # about this share fits by chance
_VAGUEST = 0.08  # metres of spread. Distant points alone show the rotation, but not how far the camera went
_SHIFT_FLOOR, _TURN_FLOOR = 1e-3, 5e-5  # metres and radians of error that no fit shows
_SCALE_ERROR = 0.008  # of the distance, from the calibration
_ODOMETRY_SCALE_ERROR, _ODOMETRY_SHIFT_ERROR, _ODOMETRY_TURN_ERROR = 0.02, 0.003, 5e-4  # in one frame
_LOST_SPEED, _LOST_TURN_RATE = 10.0, 0.5  # spreads of a motion that is only assumed
_MAX_ACCELERATION, _USUAL_ACCELERATION = 12.0, 3.0  # m/s²: more than tyres allow; and in traffic
_TRUSTED_FOR = 1.0  # seconds for which the last measured speed can overrule a new measurement
_SPEED_SIGMAS, _SPEED_SLACK = 4.0, 0.5  # by which a measured speed may be off, in spreads and in m/s


@wp.struct
class _Match(Record):
    position: wp.vec3
    target: wp.vec2  # where the walk finds it in the previous image
    error: float  # pixels


def ego_motion_steps(buffers: SceneBuffers, still: StillPoints) -> list[Step]:
    device, camera, frame, scene = buffers.device, buffers.camera, buffers.frame.array, buffers.scene.array
    matches, twists, costs = (
        device.zeros(MOST_POINTS, _Match),
        device.zeros(_HYPOTHESES, Vec6),
        device.zeros(_HYPOTHESES),
    )
    problem, fit, slots = device.zeros(1, Problem), device.zeros(1, Fit), buffers.slots.array
    shared: tuple[Any, ...] = camera, frame, scene, matches, still.count
    return [
        device.blocks(_match, 1, *shared, still.points, buffers.flow),
        device.blocks(_propose, _HYPOTHESES, *shared, twists, costs),
        device.blocks(_choose, 1, *shared, twists, costs, slots, problem),
        device.blocks(align, 1, still.rows, camera, buffers.detail, still.points, problem, fit),
        device.threads(_conclude, 1, frame, fit, slots, scene, buffers.pasts),
    ]


@wp.func
def _is_wanted(frame: wp.array[Frame], scene: wp.array[Scene], count: wp.array[int]) -> bool:
    return scene[0].walked == 1 and frame[0].has_odometry == 0 and count[0] >= MIN_POINTS


@kernel
def _match(
    camera: Pinhole,
    frame: wp.array[Frame],
    scene: wp.array[Scene],
    matches: wp.array[_Match],
    count: wp.array[int],
    points: wp.array2d[Point],
    flow: wp.array2d[wp.vec2],
) -> None:
    _block, lane = wp.tid()
    for n in range(lane, wp.where(_is_wanted(frame, scene, count), count[0], 0), wp.block_dim()):
        point = points[0, n]
        moved = at_pixel(flow, camera, point.x, point.y)
        error = _FLOW_ERROR_OF_WIDTH * camera.width + _FLOW_ERROR_OF_LENGTH * wp.length(moved)
        matches[n] = _Match(point.position, wp.vec2(point.x, point.y) + moved, error)


@wp.func
def _refined(
    camera: Pinhole, matches: wp.array[_Match], chosen: wp.vec4i, start: Vec6, tolerance: float, steps: int, lane: int
) -> tuple[Vec6, float]:
    """Gauss-Newton on the reprojection error. Also returns the robust cost before the last step.

    `chosen` is the first match, the stride, how many are taken, and the total at which the index wraps round.
    """
    twist, cost = Vec6(start), float(0.0)
    for _ in range(steps):
        motion, products, cost = twist_matrix(twist, wp.vec3()), Mat88(), float(0.0)
        for n in range(lane, chosen[2], wp.block_dim()):
            match = matches[(chosen[0] + n * chosen[1]) % chosen[3]]
            moved = wp.transform_point(motion, match.position)
            miss, inverse = xy(project(camera, moved)) - match.target, 1.0 / wp.max(moved[2], NEAREST)
            kept = 1.0 / (1.0 + wp.length_sq(miss / (tolerance * match.error)))
            arm, root = moved - shift_of(twist), kept / match.error
            across = term(wp.vec3(1.0, 0.0, -moved[0] * inverse) * (camera.fx * inverse), arm, miss[0]) * root
            down = term(wp.vec3(0.0, 1.0, -moved[1] * inverse) * (camera.fy * inverse), arm, miss[1]) * root
            products += wp.outer(across, across) + wp.outer(down, down)
            cost += 1.0 - kept
        information, gradient = normal_equations(block_sum(products))
        twist -= inverse6(information + wp.diag(Vec6(0.1))) * gradient
    return twist, block_sum(cost)


@kernel
def _propose(
    camera: Pinhole,
    frame: wp.array[Frame],
    scene: wp.array[Scene],
    matches: wp.array[_Match],
    count: wp.array[int],
    twists: wp.array[Vec6],
    costs: wp.array[float],
) -> None:
    """The first hypothesis is that the motion has not changed."""
    hypothesis, lane = wp.tid()
    if not _is_wanted(frame, scene, count):
        return
    total, random = count[0], wp.rand_init(1, hypothesis)  # seeded, so that replay repeats
    drawn = wp.vec4i(wp.randi(random, 0, total), wp.randi(random, total // 8, total // 2), _SAMPLE, total)
    guess = scene[0].ego_rate * frame[0].interval
    proposed, _cost = _refined(camera, matches, drawn, guess, 1.0e3, wp.where(hypothesis == 0, 0, 3), lane)
    stride = total // _JURY + 1
    twist, cost = _refined(camera, matches, wp.vec4i(0, stride, total // stride, total), proposed, 1.5, 1, lane)
    if lane == 0:
        twists[hypothesis] = twist
        costs[hypothesis] = cost


@kernel
def _choose(
    camera: Pinhole,
    frame: wp.array[Frame],
    scene: wp.array[Scene],
    matches: wp.array[_Match],
    count: wp.array[int],
    twists: wp.array[Vec6],
    costs: wp.array[float],
    slots: wp.array[int],
    problems: wp.array[Problem],
) -> None:
    _block, lane = wp.tid()
    problem = Problem()
    if _is_wanted(frame, scene, count):
        best, starts = int(0), Starts()
        for n in range(costs.shape[0]):
            best = wp.where(costs[n] < costs[best], n, best)
        twist, _cost = _refined(camera, matches, wp.vec4i(0, 1, count[0], count[0]), twists[best], 1.0, 4, lane)
        starts[0] = twist
        problem.starts = starts
        problem.start_count = int(wp.isfinite(twist))
        problem.points = count[0]
        problem.slot = slots[1]
        problem.view = wp.identity(4, dtype=float)
        problem.prior = with_blocks(isotropic(1.0e-2), isotropic(1.0))
        problem.steps = _STEPS
        problem.independent = _INDEPENDENT
    if lane == 0:
        problems[0] = problem


@wp.func
def _spreads(shift: float, turn: float) -> Mat66:
    return with_blocks(isotropic(shift * shift), isotropic(turn * turn))


@wp.func
def _is_plausible(scene: Scene, twist: Vec6, covariance: Mat66, interval: float) -> bool:
    """False for a jump in speed, which is what a lorry that fills the view looks like."""
    change = wp.length(shift_of(twist) / interval - shift_of(scene.ego_rate))
    noise = _SPEED_SIGMAS * wp.sqrt(wp.trace(block_of(covariance, 0))) / interval + _SPEED_SLACK
    possible = _MAX_ACCELERATION * interval + _USUAL_ACCELERATION * scene.unmeasured
    return scene.unmeasured > _TRUSTED_FOR or change < noise + possible


@kernel
def _conclude(
    frames: wp.array[Frame], fits: wp.array[Fit], slots: wp.array[int], scenes: wp.array[Scene], pasts: wp.array[Past]
) -> None:
    """Takes odometry where it is given, or else a fit that can be believed, and links the earlier frames by it."""
    frame, fit, scene = frames[0], fits[0], scenes[0]
    interval, source = frame.interval, int(LOST)
    twist, covariance = scene.ego_rate * interval, _spreads(_LOST_SPEED * interval, _LOST_TURN_RATE * interval)
    if frame.has_odometry == 1:
        spread = _ODOMETRY_SCALE_ERROR * wp.length(shift_of(frame.odometry)) + _ODOMETRY_SHIFT_ERROR
        source = ODOMETRY
        twist = frame.odometry
        covariance = _spreads(spread, _ODOMETRY_TURN_ERROR)
    elif fit.fitting > _MIN_FITTING:
        own = inverse6(fit.information) + _spreads(_SHIFT_FLOOR, _TURN_FLOOR)
        along = shift_of(fit.twist) * _SCALE_ERROR
        whole = own + with_blocks(wp.outer(along, along), wp.mat33())
        if wp.trace(block_of(own, 0)) < _VAGUEST * _VAGUEST and _is_plausible(scene, fit.twist, whole, interval):
            source = VISION
            twist = fit.twist
            covariance = 0.5 * (whole + wp.transpose(whole))

    step = twist_matrix(twist, wp.vec3())
    scenes[0].ego_source = source
    scenes[0].previous_from_current = step
    scenes[0].ego_covariance = covariance
    scenes[0].unmeasured = wp.where(source == LOST, scene.unmeasured + interval, 0.0)
    if source != LOST:
        scenes[0].ego_rate = twist / interval
    for n in range(1, frame.frames):
        past = pasts[slots[n]]
        linked = wp.where(source == LOST, 0, past.linked)
        pasts[slots[n]] = Past(linked, past.past_from_current * step, past.covariance + covariance)
    pasts[slots[0]] = Past(1, wp.identity(4, dtype=float), Mat66())
