"""What one step gives. Maps and lists of objects are made when they are first read, so unused ones cost nothing."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from ..arrays import Array
from .camera import Camera
from .maps import Maps
from .tracking.records import MOVING, STILL
from .tracking.trails import Moment, Moments, trails_of

_STEP = 2.0  # pixels of disparity between two surfaces


@dataclass(frozen=True)
class Cuboid:
    centre: Array  # in the camera's axes
    size: Array  # length, width, height
    orientation: Array  # 3x3: the object's forward, left and up directions as columns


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

    @property
    def position(self) -> Array | None:
        return None if self.cuboid is None else self.cuboid.centre


@dataclass(frozen=True)
class EgoMotion:
    previous_from_current: Array  # 4x4
    covariance: Array  # 6x6, of that transform's translation in metres and rotation in radians
    source: str  # "vision" or "odometry"


@dataclass(frozen=True)
class Ground:
    """`axes` has the level right, down and forward directions as rows, in the camera's axes."""

    axes: Array
    height: float  # of the camera; NaN where no ground is in view, and `axes` are then the camera's own

    @property
    def seen(self) -> bool:
        return math.isfinite(self.height)


@dataclass(frozen=True)
class Result:
    """Maps are on the left image's grid, with NaN where unknown. Vectors are in its optical axes."""

    stamp_ns: int
    camera: Camera
    image: Array  # the rectified left image, 8-bit grey or RGB
    interval: float | None  # seconds since the previous frame; None after a fresh start
    ego_motion: EgoMotion | None  # None where it is lost
    world_from_camera: Array  # the world frame is the camera's at the last fresh start
    pose_covariance: Array
    ground: Ground
    working_width: int  # at which the networks saw the image
    known_share: float  # of the depth map
    vertical_offset: float  # pixels by which the right image sits lower than the left
    warnings: list[str]
    stage_seconds: dict[str, float]
    _maps: Maps = field(repr=False)
    _walked: bool = field(repr=False)  # there is flow
    _now: Moment = field(repr=False)  # it has a `Report` for each object
    _labels: Array = field(repr=False)
    _earlier: Moments = field(repr=False)

    @cached_property
    def objects(self) -> list[ObjectState]:
        """The tracks, filtered over time."""
        return self._states("tracked")

    @cached_property
    def measurements(self) -> list[ObjectState]:
        """The same objects, as this frame alone shows them."""
        return self._states("single")

    @cached_property
    def trails(self) -> dict[int, Array]:
        """By id, as (N, 3): where the centre of each object with a position has been, ending with where it is."""
        return trails_of(self._earlier, self._now)

    @cached_property
    def instances(self) -> Array:
        """(H, W) uint16: each pixel's object id, or 0."""
        return self._maps.read("instances")

    @cached_property
    def disparity(self) -> Array:
        """(H, W) pixels."""
        return self._maps.read("disparity")

    @cached_property
    def depth(self) -> Array:
        """(H, W) metres."""
        return self._maps.read("depth")

    @cached_property
    def depth_uncertainty(self) -> Array:
        """(H, W) metres: a standard deviation. It leaves out any error of the rig beyond the usual."""
        return self._maps.read("depth_uncertainty")

    @cached_property
    def flow(self) -> Array:
        """(H, W, 2): how far each pixel has moved since the previous frame, by the walk alone."""
        return self._maps.read("flow") if self._walked else self._unknown(2)

    @cached_property
    def scene_flow(self) -> Array:
        """The same, from depth and the motions of the camera and the objects. It is the more exact."""
        return self._maps.read("scene_flow") if self._composable else self._unknown(2)

    @cached_property
    def velocity(self) -> Array:
        """(H, W, 3) metres per second over the ground: an object's on its mask, and 0 on the still world."""
        return self._maps.read("velocity") if self._composable else self._unknown(3)

    @cached_property
    def dense_disparity(self) -> Array:
        """The network's best guess at every pixel, as benchmarks ask for. Not for driving."""
        if self.camera.baseline is None:
            return self._unknown()
        # Interpolation across a step lies on neither surface, so there the nearer one is taken.
        coarse = np.maximum(self._maps.read("dense"), 0)
        smooth = self._full(coarse)
        nearer = cv2.dilate(self._full(coarse, cv2.INTER_NEAREST_EXACT), np.ones((3, 3), np.uint8))
        return np.where(nearer - smooth > _STEP, nearer, smooth)

    @property
    def matched_disparity(self) -> Array:
        """The same without the rig's learned error taken out: where the right image shows each pixel."""
        if self.camera.baseline is None:
            return self._unknown()
        return self._full(self._maps.read("matched") * np.float32(self.camera.width / self.working_width))

    def dense_scene_flow(self) -> tuple[Array, Array]:
        """`scene_flow` and each point's previous disparity at every pixel, as benchmarks ask for."""
        if not self._composable:
            return self.flow, self.dense_disparity
        return self._maps.maker.dense_scene_flow(self._maps, self.dense_disparity)

    @property
    def _composable(self) -> bool:
        return self._walked and self.ego_motion is not None

    def _unknown(self, *channels: int) -> Array:
        return np.full((self.camera.height, self.camera.width, *channels), np.nan, np.float32)

    def _full(self, coarse: Array, interpolation: int = cv2.INTER_LINEAR) -> Array:
        return cv2.resize(coarse, (self.camera.width, self.camera.height), interpolation=interpolation)

    def _states(self, kind: str) -> list[ObjectState]:
        reports, estimates = self._now.reports, self._now.reports[kind]
        cuboids, has_velocity = estimates["cuboid"], estimates["has_velocity"].tolist()
        located = (cuboids["size"][:, 0] > 0).tolist()

        def where(known: list[Any], values: Any) -> list[Any]:
            return [value if is_known else None for is_known, value in zip(known, values, strict=True)]

        return list(
            map(
                ObjectState,
                reports["id"].tolist(),
                self._labels,
                reports["score"].astype(float).round(6).tolist(),
                map(tuple, reports["box"].tolist()),
                reports["age"].tolist(),
                where(
                    located, map(Cuboid, *(cuboids[name].astype(float) for name in ("centre", "size", "orientation")))
                ),
                where(located, estimates["position_covariance"].astype(float)),
                where(has_velocity, estimates["velocity"].astype(float)),
                where(has_velocity, estimates["velocity_covariance"].astype(float)),
                map({STILL: False, MOVING: True}.get, estimates["moving"].tolist()),
                estimates["yaw_rate"].tolist(),
                estimates["time_to_collision"].tolist(),
            )
        )
