"""Measures every track in view: its mask, 3D box and motion, and from those its state."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from ..arrays import Array
from .camera import Camera
from .cuboid import Cuboid, fit_cuboid
from .detections import areas, clipped
from .ground import Ground
from .history import Trajectory
from .masks import paint_masks
from .objects import MIN_POINTS, POINTS, Motion, measure_motion, position_covariance
from .points import select_points
from .snapshot import Stereo
from .track import ObjectState, Track, is_moving, time_to_collision

_MIN_FILL = 0.04  # of its box; with a smaller mask, an object that has no new box counts as hidden
_CLEAR_ADVANTAGE, _FAIR_ADVANTAGE = 0.3, 0.1
_CONFIRMED = 2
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


def measure_tracks(tracks: list[Track], crops: tuple[Array, Array, Array], around: Surroundings) -> Measured:
    """`crops` is the object network's answer for the tracks' boxes."""
    camera, (masks, _, flows) = around.camera, crops
    boxes, ids = clipped(np.array([track.box for track in tracks]), camera), np.array([track.id for track in tracks])
    disparity = _NO_DEPTH if around.stereo is None else around.stereo.disparity
    instances, _, pixels = paint_masks(masks, boxes, ids, disparity, camera.width, camera.height)
    weights = np.maximum(masks, 1e-6)[:, None, ::2, ::2]
    guesses = (flows[..., ::2, ::2] * weights).sum((2, 3)) / weights.sum((2, 3)) / -around.interval

    measured = Measured(instances)
    for track, box, guess, count in zip(tracks, boxes, guesses, pixels, strict=True):
        states = (
            _measure(track, box, guess, instances, around)
            if track.boxed == around.time or count > _MIN_FILL * areas(box)
            else None
        )
        if states is None:
            track.in_view_since, shown = None, False
            track.box = track.box if track.expected_box is None else track.expected_box
        else:
            single, state, motion = states
            shown = track.detected or _confirm_mover(track, single, motion, around.time)
        if not shown:
            x0, y0, x1, y1 = box.astype(int)
            region = instances[y0 : y1 + 1, x0 : x1 + 1]
            region[region == track.id] = 0
            continue
        measured.objects.append(state)
        measured.measurements.append(single)
        if motion is None or single.moving or state.moving or motion.advantage > _FAIR_ADVANTAGE:
            measured.motions[track.id] = motion and motion.previous_from_current
    return measured


def _measure(
    track: Track, box: Array, guess: Array, instances: Array, around: Surroundings
) -> tuple[ObjectState, ObjectState, Motion | None] | None:
    """The object as this frame alone shows it, and as its track has it. None if it turns out to be hidden."""
    camera, stereo, pasts, pose = (
        around.camera,
        around.stereo,
        around.trajectory.pasts,
        around.trajectory.world_from_camera,
    )
    state = ObjectState(track.id, track.label, track.score, tuple(box.tolist()), around.time - track.born)
    if stereo is None:
        return state, state, None
    points = select_points(
        *stereo.detail, stereo.known, stereo.bias, instances, track.id, box, POINTS, camera.intrinsics
    )
    if len(points) < MIN_POINTS:
        return state, state, None

    rotation = pose[:3, :3]
    expected = [] if track.velocity is None else [track.velocity @ rotation]
    drives = bool(track.moving and expected[0] @ expected[0] > 1)
    facing = expected[0] if drives else None if track.axes is None else track.axes[0] @ rotation
    cuboid = fit_cuboid(points, track.label, around.ground, facing, drives)
    if track.boxed < around.time and not track.could_be_at(cuboid.centre, pose):
        return None
    motion = None
    if pasts:
        in_view = around.time - (track.in_view_since or 0)
        motion = measure_motion(
            camera, points, track.rigid, cuboid.centre, around.ground, pasts, [guess, *expected], in_view
        )
    track.locate(cuboid, pose, around.time, around.interval)
    assert track.position is not None
    single = replace(state, cuboid=cuboid, position_covariance=position_covariance(camera, cuboid))
    trail = (np.array([*(place for _, place in track.trail), track.position]) - pose[:3, 3]) @ rotation
    state = replace(single, cuboid=Cuboid(trail[-1], cuboid.size, cuboid.orientation), trail=trail)
    if motion is None:
        return single, state, None

    own = pasts[0].past_from_current
    camera_velocity = own[:3, 3] @ own[:3, :3] / pasts[0].age

    def with_velocity(found: ObjectState, velocity: Array, covariance: Array, yaw_rate: float) -> ObjectState:
        assert found.cuboid is not None
        return replace(
            found,
            velocity=velocity,
            velocity_covariance=covariance,
            moving=is_moving(velocity, covariance, around.min_speed),
            yaw_rate=yaw_rate,
            time_to_collision=time_to_collision(found.cuboid, velocity - camera_velocity),
        )

    state = with_velocity(state, *track.correct(motion, rotation, around.interval))
    track.moving = state.moving
    turning = 0 if math.isnan(state.yaw_rate) else state.yaw_rate
    doubt = motion.sweep[:, None] * motion.sweep * (0.1**2 * track.rigid)
    return (
        with_velocity(single, motion.velocity - turning * motion.sweep, motion.covariance + doubt, state.yaw_rate),
        state,
        motion,
    )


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
