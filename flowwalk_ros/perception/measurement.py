"""Measures every track in view: its mask, 3D box and motion, and from those its state."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from ..arrays import Array
from .camera import Camera, transform
from .cuboid import Cuboid, fit_cuboid
from .depth import Stereo
from .detections import areas
from .ground import Ground
from .history import Trajectory
from .masks import paint_masks, typical_disparities
from .objects import MIN_POINTS, POINTS, Motion, measure_motion, position_covariance
from .points import Y, select_points
from .track import ObjectState, Track, is_moving, time_to_collision

_MIN_FILL = 0.04  # of its box; with a smaller mask, an object that has no new box counts as hidden
_CLEAR_ADVANTAGE, _FAIR_ADVANTAGE = 0.3, 0.1
_CONFIRMED = 2
_FULLY_SAMPLED = 16  # objects; more than that share the same number of points
_GAIT = 0.3  # m/s by which a walker's arms and sway falsify one measurement
_NO_POINTS = np.empty(0)
_NO_DEPTH = np.ones((2, 2), np.float32)


@dataclass(frozen=True)
class Surroundings:
    """All that objects are measured against, in one frame."""

    camera: Camera
    time: float
    interval: float
    stereo: Stereo | None
    ground: Ground
    trajectory: Trajectory
    min_speed: float


@dataclass
class Measured:
    instances: Array
    objects: list[ObjectState] = field(default_factory=list)
    measurements: list[ObjectState] = field(default_factory=list)
    motions: dict[int, Array | None] = field(default_factory=dict)  # of whatever may be moving


def measure_tracks(
    tracks: list[Track], boxes: Array, crops: tuple[Array, Array, Array], around: Surroundings
) -> Measured:
    """`crops` is the object network's answer for `boxes`, which are the tracks' own, clipped to the image."""
    camera, (masks, _, flows) = around.camera, crops
    ids = np.array([track.id for track in tracks])
    disparity = _NO_DEPTH if around.stereo is None else around.stereo.disparity
    typical = typical_disparities(masks, boxes, disparity, camera.width, camera.height)
    instances, pixels = paint_masks(masks, boxes, ids, typical, camera.width, camera.height)
    depths, fills = camera.focal_baseline / typical, pixels / areas(boxes)
    weights = np.maximum(masks, 1e-6)[:, None, ::2, ::2]
    guesses = (flows[..., ::2, ::2] * weights).sum((2, 3)) / weights.sum((2, 3)) / -around.interval

    measured, points = Measured(instances), POINTS * min(1, max(_FULLY_SAMPLED / len(tracks), 0.4))
    for track, box, guess, depth, fill in zip(tracks, boxes, guesses, depths.tolist(), fills.tolist(), strict=True):
        there = fill > _MIN_FILL and track.could_be_at(depth, around.trajectory.world_from_camera)
        if track.boxed < around.time and not there:
            track.in_view_since, shown = None, False
            track.box = track.box if track.expected_box is None else track.expected_box
        else:
            single, state, motion = _measure(track, box, round(points / max(fill, 0.25)), guess, instances, around)
            if track.position is None and math.isfinite(depth):
                middle = camera.unproject((box[:2] + box[2:]) / 2, np.array(depth))
                track.rough_position = transform(around.trajectory.world_from_camera, middle)
            shown = track.detected or _confirm_mover(track, single, motion, around.time)
        if not shown:
            x0, y0, x1, y1 = box.astype(int)
            region = instances[y0 : y1 + 1, x0 : x1 + 1]
            region[region == track.id] = 0
            continue
        measured.objects.append(state)
        measured.measurements.append(single)
        if motion is None or single.moving or state.moving or motion.advantage > _FAIR_ADVANTAGE:
            measured.motions[track.id] = motion.previous_from_current if motion else None
    return measured


def _measure(
    track: Track, box: Array, count: int, guess: Array, instances: Array, around: Surroundings
) -> tuple[ObjectState, ObjectState, Motion | None]:
    """The object as this frame alone shows it, and as its track has it. `box` is cut into `count` cells."""
    camera, stereo, time = around.camera, around.stereo, around.time
    pasts, pose = around.trajectory.pasts, around.trajectory.world_from_camera
    identity = track.id, track.label, track.score, tuple(box.tolist()), time - track.born
    points = (
        select_points(*stereo.detail, stereo.known, stereo.bias, instances, track.id, box, count, camera.intrinsics)
        if stereo
        else _NO_POINTS
    )
    rotation = pose[:3, :3]

    def state(where: Cuboid, estimate: tuple[Array, Array, float] | None, trail: Array | None) -> ObjectState:
        spread = position_covariance(camera, where)
        if estimate is None:
            return ObjectState(*identity, where, spread, trail=trail)
        velocity, covariance, yaw_rate = estimate
        moving = is_moving(velocity, covariance, around.min_speed)
        collision = time_to_collision(where, velocity - pasts[0].camera_velocity)
        return ObjectState(*identity, where, spread, velocity, covariance, moving, yaw_rate, collision, trail)

    if len(points) < MIN_POINTS:  # as at the left edge, which the right camera does not see
        coasting, unknown = track.estimate(rotation, time) if pasts else None, ObjectState(*identity)
        return unknown, state(track.cuboid(pose), coasting, None) if coasting else unknown, None

    expected = [] if track.velocity is None else [track.velocity @ rotation]
    drives = bool(track.moving and expected[0] @ expected[0] > 1)
    facing = expected[0] if drives else None if track.axes is None else track.axes[0] @ rotation
    cuboid = fit_cuboid(points, track.label, around.ground, facing, drives)
    trail = (track.locate(cuboid, pose, time, around.interval) - pose[:3, 3]) @ rotation

    motion = filtered = alone = None
    if pasts:
        if track.walks:  # legs swing at twice a walker's speed, or stand still
            upper = points[points[:, Y] < 0.45 * box[1] + 0.55 * box[3]]
            points = upper if len(upper) >= MIN_POINTS else points
        in_view = time - (track.in_view_since or 0)
        motion = measure_motion(
            camera,
            points,
            track.rigid,
            cuboid.centre,
            around.ground,
            pasts,
            [guess, *expected],
            track.yaw_rate,
            in_view,
        )
        if motion and track.walks:
            motion = replace(motion, covariance=motion.covariance + _GAIT**2 * np.eye(3))
        if motion:
            track.correct(motion, rotation, time)
        filtered = track.estimate(rotation, time)
    if motion and filtered:
        turning = 0 if math.isnan(filtered[2]) else filtered[2]
        doubt = motion.sweep[:, None] * motion.sweep * (0.1**2 * track.rigid)
        alone = motion.velocity - turning * motion.sweep, motion.covariance + doubt, filtered[2]
    tracked = state(Cuboid(trail[-1], cuboid.size, cuboid.orientation), filtered, trail)
    track.moving = tracked.moving if filtered else track.moving
    return state(cuboid, alone, None), tracked, motion


def _confirm_mover(track: Track, single: ObjectState, motion: Motion | None, time: float) -> bool:
    """Whether a thing that no detector has seen is to be reported: only motion vouches for it."""
    if motion and single.moving and math.hypot(*motion.velocity) > 0.8 and motion.advantage > _FAIR_ADVANTAGE:
        track.evidence = min(track.evidence + (2 if motion.advantage > _CLEAR_ADVANTAGE else 1), 4)
        track.boxed = max(track.boxed, time - 0.3)
    else:
        track.evidence = max(track.evidence - 2, 0)
        track.boxed = track.boxed if track.evidence else -math.inf
    track.score = track.evidence / 5
    return track.evidence >= _CONFIRMED
