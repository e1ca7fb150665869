"""What is reported of a track: its 3D box and velocity, whether it moves, and when it would be hit."""

import warp as wp

from ..geometry.algebra import Pinhole, block_of, translation_of, xyz
from ..objects.classes import is_vehicle
from ..objects.cuboid import position_covariance
from ..objects.noise import SIGNIFICANT
from ..objects.records import Box3, Motion
from ..scene.state import LOST, Frame, Scene
from .records import BY_THE_WALK, MOVING, OWN_MOTION, STILL, UNDECIDED, WITH_THE_WORLD, Estimate, Report, Track

_TOO_VAGUE = 1.5  # m/s of spread, beyond which "not seen to move" does not mean parked
_CLEARANCE = 1.0  # metres around the camera
_NEVER_AFTER = 1e6  # seconds
_COASTING = 0.25  # seconds for which a prediction stands in for a failed measurement
_YAW_SEEN, _YAW_DOUBT = 0.14, 0.1  # rad/s of spread: the most that is published, and what one frame's velocity bears
FAIR_ADVANTAGE = 0.1  # of a motion over standing still


@wp.func
def report_of(track: Track, camera: Pinhole, frame: Frame, scene: Scene, cuboid: Box3, motion: Motion) -> Report:
    """Without depth, as at the left edge, a track is reported only while its velocity can carry it."""
    report, located = Report(), cuboid.size[0] > 0.0
    report.single = _unknown_estimate()
    report.tracked = _unknown_estimate()
    has_velocity = track.has_filter == 1 and track.unmeasured <= _COASTING and scene.ego_source != LOST
    if located:
        report.single = _placed_estimate(camera, cuboid)
    if located or has_velocity:
        report.tracked = _placed_estimate(camera, track.cuboid)
    if has_velocity:
        step = scene.previous_from_current
        state = track.filter.state
        vehicle = is_vehicle(track.kind)
        own = translation_of(step) * block_of(step, 0) / frame.interval
        yaw_seen = vehicle and track.filter.covariance[3, 3] < _YAW_SEEN * _YAW_SEEN
        turning = wp.where(yaw_seen, state[3], 0.0)
        state[3] = wp.where(yaw_seen, state[3], wp.nan)
        covariance = block_of(track.filter.covariance, 0) + track.persistent
        report.tracked = _with_velocity(report.tracked, state, covariance, own, frame.min_speed)
        if motion.measured == 1:
            velocity, doubt = (
                motion.velocity - turning * motion.sweep,
                motion.sweep * wp.where(vehicle, _YAW_DOUBT, 0.0),
            )
            alone = wp.vec4(velocity[0], velocity[1], velocity[2], state[3])
            report.single = _with_velocity(
                report.single, alone, motion.covariance + wp.outer(doubt, doubt), own, frame.min_speed
            )
    moves = report.single.moving == MOVING or report.tracked.moving == MOVING or motion.advantage > FAIR_ADVANTAGE
    rigid = motion.measured == 1 and motion.aligned == 1
    report.flow = wp.where(rigid, wp.where(moves, OWN_MOTION, WITH_THE_WORLD), BY_THE_WALK)
    report.previous_from_current = motion.previous_from_current
    return report


@wp.func
def _unknown_estimate() -> Estimate:
    estimate = Estimate()
    estimate.moving = UNDECIDED
    estimate.yaw_rate = wp.nan
    estimate.time_to_collision = wp.nan
    return estimate


@wp.func
def _placed_estimate(camera: Pinhole, cuboid: Box3) -> Estimate:
    estimate = _unknown_estimate()
    estimate.cuboid = cuboid
    estimate.position_covariance = position_covariance(camera, cuboid)
    return estimate


@wp.func
def _with_velocity(
    placed: Estimate, state: wp.vec4, covariance: wp.mat33, camera_velocity: wp.vec3, min_speed: float
) -> Estimate:
    """`state` is the velocity, and the yaw rate or NaN."""
    estimate, velocity = Estimate(), xyz(state)
    estimate.cuboid = placed.cuboid
    estimate.position_covariance = placed.position_covariance
    estimate.has_velocity = 1
    estimate.velocity = velocity
    estimate.yaw_rate = state[3]
    estimate.velocity_covariance = 0.5 * (covariance + wp.transpose(covariance))
    estimate.moving = wp.where(wp.trace(covariance) < _TOO_VAGUE * _TOO_VAGUE, STILL, UNDECIDED)
    if wp.length(velocity) > min_speed and wp.dot(velocity, wp.inverse(covariance) * velocity) > SIGNIFICANT:
        estimate.moving = MOVING
    estimate.time_to_collision = time_to_collision(placed.cuboid, velocity - camera_velocity)
    return estimate


@wp.func
def time_to_collision(cuboid: Box3, relative_velocity: wp.vec3) -> float:
    """Seconds until the camera, if both keep their velocity, comes near the object's footprint; or infinity."""
    places, speeds = cuboid.centre * cuboid.orientation, relative_velocity * cuboid.orientation
    enter, leave = float(0.0), float(_NEVER_AFTER)
    for axis in range(2):
        speed, reach = wp.where(speeds[axis] == 0.0, 1.0e-12, speeds[axis]), 0.5 * cuboid.size[axis] + _CLEARANCE
        first, second = (-reach - places[axis]) / speed, (reach - places[axis]) / speed
        enter, leave = wp.max(enter, wp.min(first, second)), wp.min(leave, wp.max(first, second))
    return wp.where(enter < leave, enter, wp.inf)
