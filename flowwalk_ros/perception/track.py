"""One object over time: a filter on its motion in the world's axes."""

import math
from dataclasses import dataclass, field

import numpy as np

from ..arrays import Array
from . import velocity_filter
from .alignment import solve
from .camera import Camera, transform
from .cuboid import Cuboid, is_vehicle, usual_size
from .objects import Motion

_PERSISTENT = 0.35  # the share of a measurement's variance that averaging does not remove
_SPEED_FLOOR = 0.05  # m/s
_YAW_SEEN = 0.14  # rad/s of spread
_UNDECIDED = 1.5  # m/s of spread, beyond which "not seen to move" does not mean parked
_COASTING = 0.25  # seconds for which a prediction stands in for a failed measurement
_TRAIL_SECONDS = 2.0
_WALKERS = ("person", "pedestrian")
_USUAL_SPEEDS = dict.fromkeys(_WALKERS, 1.3) | dict.fromkeys(("bicycle", "cyclist"), 8.0)  # as spreads
_EYE = np.eye(3)


@dataclass(frozen=True)
class ObjectState:
    """An object in one frame, in the left camera's optical axes. What is not known is None or NaN."""

    id: int
    label: str
    score: float
    box: tuple[float, float, float, float]
    age: float = 0  # seconds
    cuboid: Cuboid | None = None
    position_covariance: Array | None = None
    velocity: Array | None = None  # over the ground
    velocity_covariance: Array | None = None
    moving: bool | None = None
    yaw_rate: float = math.nan  # radians per second, to the left
    time_to_collision: float = math.nan  # seconds; infinite if it will pass by
    trail: Array | None = None  # (N, 3): where its centre has been

    @property
    def position(self) -> Array | None:
        return None if self.cuboid is None else self.cuboid.centre


def is_moving(velocity: Array, covariance: Array, min_speed: float) -> bool | None:
    if velocity @ velocity > min_speed**2 and velocity @ solve(covariance, velocity) > velocity_filter.MOVING:
        return True
    return False if covariance.trace() < _UNDECIDED**2 else None


def time_to_collision(cuboid: Cuboid, relative_velocity: Array, clearance: float = 1.0) -> float:
    """Seconds until the camera, if both keep their velocity, comes within `clearance` of the object's footprint."""
    enter, leave = 0.0, math.inf
    places, speeds = (cuboid.centre @ cuboid.orientation).tolist(), (relative_velocity @ cuboid.orientation).tolist()
    for place, speed, size in zip(places[:2], speeds[:2], cuboid.size[:2].tolist(), strict=True):
        first, last = sorted((side * (size / 2 + clearance) - place) / (speed or 1e-12) for side in (-1, 1))
        enter, leave = max(enter, first), min(leave, last)
    return enter if enter < min(leave, 1e6) else math.inf


@dataclass
class Track:
    """Times are seconds on the tracker's clock."""

    id: int
    label: str
    score: float
    box: Array  # may reach beyond the image
    born: float
    boxed: float  # when it last got a box
    detected: bool  # some box came from the detector
    missed: float | None = None  # since when the detector has passed it over
    in_view_since: float | None = None  # None while it is hidden
    evidence: int = 0  # for an undetected thing: frames seen moving, less those seen still
    moving: bool | None = None
    descriptor: Array | None = None
    expected_box: Array | None = None  # by its velocity alone, in case its mask turns out to be another's
    position: Array | None = None
    rough_position: Array | None = None  # by depth that is not to be trusted; it only moves the box
    axes: Array | None = None  # its forward, left and up directions, as rows
    size: Array | None = None
    trail: list[tuple[float, Array]] = field(default_factory=list)
    _filter: tuple[Array, Array] | None = None
    _measured: tuple[float, Array] = (-math.inf, _EYE)  # when last, and the error that stays from then

    @property
    def rigid(self) -> bool:
        return bool(is_vehicle(self.label))

    @property
    def walks(self) -> bool:
        return self.label.lower() in _WALKERS

    @property
    def velocity(self) -> Array | None:
        return None if self._filter is None else self._filter[0][:3]

    @property
    def yaw_rate(self) -> float:
        """The filter's best guess, however vague."""
        return 0.0 if self._filter is None else float(self._filter[0][3])

    def predict(self, interval: float) -> None:
        if self._filter and self.position is not None and self.axes is not None:
            self.position = self.position + self._filter[0][:3] * interval
            velocity_filter.predict(*self._filter, self.axes[2], interval, self.rigid)

    def could_be_at(self, depth: float, world_from_camera: Array) -> bool:
        """False where a box without a detection has slid onto something in front of the object, or behind it."""
        if self.position is None:
            return True
        expected = float((self.position - world_from_camera[:3, 3]) @ world_from_camera[:3, 2])
        slack, length = 1 + 0.12 * expected + 2 * (self._filter is None), (usual_size(self.label) or (4.0,))[0]
        return expected - length / 2 - slack < depth < expected + slack

    def predicted_box(self, camera: Camera, before: Array, camera_from_world: Array, interval: float) -> Array | None:
        """The box moved as its centre has since the previous frame, whose `camera_from_world` is `before`."""
        place = self.rough_position if self.position is None else self.position
        if place is None:
            return self.box
        was = transform(before, place if self.velocity is None else place - self.velocity * interval)
        now = transform(camera_from_world, place)
        if min(now[2], was[2]) < 0.5:
            return None
        old, new = camera.project(np.array([was, now]))
        return np.asarray(((self.box.reshape(2, 2) - old) * (was[2] / now[2]) + new).ravel())

    def locate(self, cuboid: Cuboid, world_from_camera: Array, time: float, interval: float) -> Array:
        """Take in a 3D box. Returns the trail, which ends at the new position."""
        measured = world_from_camera[:3, :3] @ cuboid.centre + world_from_camera[:3, 3]
        if self.position is not None and self.velocity is not None and math.dist(measured, self.position) < 3:
            measured = self.position + (measured - self.position) * (1 - math.exp(-interval / 0.15))
        self.position, self.axes = measured, cuboid.orientation.T @ world_from_camera[:3, :3].T
        self.size = cuboid.size
        if not self.trail or time - self.trail[-1][0] > 0.09:
            self.trail = [*(entry for entry in self.trail if time - entry[0] < _TRAIL_SECONDS), (time, measured)]
        return np.array([*(place for _, place in self.trail), measured])

    def cuboid(self, world_from_camera: Array) -> Cuboid:
        """Where it is expected, in the camera's axes. It must have been located."""
        assert self.position is not None
        assert self.size is not None
        assert self.axes is not None
        rotation = world_from_camera[:3, :3]
        return Cuboid((self.position - world_from_camera[:3, 3]) @ rotation, self.size, (self.axes @ rotation).T)

    def correct(self, motion: Motion, rotation: Array, time: float) -> None:
        assert self.axes is not None
        usual_speed = _USUAL_SPEEDS.get(self.label.lower(), 20.0)
        self._filter = self._filter or velocity_filter.initial(usual_speed, self.rigid)
        measured, noise = np.empty(4), np.zeros((4, 4))
        measured[:3], measured[3] = rotation @ motion.velocity, motion.yaw_rate
        noise[:3, :3], noise[3, 3] = rotation @ motion.covariance @ rotation.T, motion.yaw_variance
        velocity_filter.correct(*self._filter, self.axes[2], measured, noise, rotation @ motion.sweep, motion.span)
        self._measured = time, _PERSISTENT * noise[:3, :3] + _EYE * _SPEED_FLOOR**2

    def estimate(self, rotation: Array, time: float) -> tuple[Array, Array, float] | None:
        """The velocity and its covariance in the camera's axes, and the yaw rate; None without a recent measurement."""
        if self._filter is None or time - self._measured[0] > _COASTING:
            return None
        state, covariance = self._filter
        honest = rotation.T @ (covariance[:3, :3] + self._measured[1]) @ rotation
        yaw_seen = self.rigid and covariance[3, 3] < _YAW_SEEN**2
        return state[:3] @ rotation, (honest + honest.T) / 2, float(state[3]) if yaw_seen else math.nan
