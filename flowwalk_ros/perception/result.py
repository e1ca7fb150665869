"""What one step gives. Full-size maps are computed when they are first read, so unused ones cost nothing."""

from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from ..arrays import Array, compiled
from .camera import Camera
from .ego_motion import EgoMotion
from .ground import Ground
from .sampling import still_pixel
from .snapshot import Stereo
from .track import ObjectState


@dataclass(frozen=True)
class Result:
    """Maps are on the left image's grid, with NaN where unknown. Vectors are in its optical axes."""

    stamp_ns: int
    camera: Camera
    image: Array  # the rectified left image, 8-bit grey or RGB
    instances: Array  # (H, W) uint16: each pixel's object id, or 0
    objects: list[ObjectState]  # the tracks, filtered over time
    measurements: list[ObjectState]  # the same objects, as this frame alone shows them
    interval: float | None  # seconds since the previous frame; None after a fresh start
    ego_motion: EgoMotion | None  # None where it is lost
    world_from_camera: Array  # the world frame is the camera's at the last fresh start
    pose_covariance: Array
    ground: Ground
    working_width: int  # at which the networks saw the image
    vertical_offset: float  # pixels by which the right image sits lower than the left
    warnings: list[str]
    stage_seconds: dict[str, float]
    _stereo: Stereo | None = field(repr=False)
    _walk: Array | None = field(repr=False)  # coarse, to the previous frame
    _unexplained: Array | None = field(repr=False)  # coarse: moves, but in no object
    _motions: dict[int, Array | None] = field(repr=False)  # previous_from_current of whatever may be moving

    @cached_property
    def disparity(self) -> Array:
        """(H, W) pixels."""
        return self._unknown() if self._stereo is None else self._full(self._stereo.known)

    @cached_property
    def dense_disparity(self) -> Array:
        """The network's best guess at every pixel, as benchmarks ask for. Not for driving."""
        return self._unknown() if self._stereo is None else self._full(np.maximum(self._stereo.disparity, 0))

    @cached_property
    def depth(self) -> Array:
        """(H, W) metres."""
        return np.asarray(np.float32(self.camera.focal_baseline) / self.disparity)

    @property
    def known_share(self) -> float:
        return 0.0 if self._stereo is None else float(np.isfinite(self._stereo.known[::4, ::4]).mean())

    @cached_property
    def flow(self) -> Array:
        """(H, W, 2): how far each pixel has moved since the previous frame, by the walk alone."""
        return self._unknown(2) if self._walk is None else self._full(-self._walk)

    @cached_property
    def scene_flow(self) -> Array:
        """The same, from depth and the motions of the camera and the objects. It is the more exact."""
        if self.ego_motion is None:
            return self._unknown(2)
        return self._composed(self.disparity)[0]

    def dense_scene_flow(self) -> tuple[Array, Array]:
        """`scene_flow` and each point's previous disparity at every pixel, as benchmarks ask for."""
        if self.ego_motion is None:
            return self.flow, self.dense_disparity
        return self._composed(self.dense_disparity, with_disparity=True)

    @cached_property
    def velocity(self) -> Array:
        """(H, W, 3) metres per second over the ground: an object's on its mask, and 0 on the still world."""
        if self.ego_motion is None or self._unexplained is None:
            return self._unknown(3)
        table = np.zeros((self._slots[0].size, 3), np.float32)
        for found in self.objects:
            table[found.id] = np.nan if found.velocity is None else found.velocity
        return _velocities(self.disparity, self.instances, table, self._unexplained)

    @cached_property
    def _slots(self) -> tuple[Array, Array]:
        """For each id, its row in a table of motions. Row 0 is the still world's; -1 means the walk's flow."""
        assert self.ego_motion is not None
        slots = np.zeros(max((found.id for found in self.objects), default=0) + 1, np.int32)
        table = [self.ego_motion.previous_from_current]
        for number, motion in self._motions.items():
            slots[number] = -1 if motion is None else len(table)
            table += [] if motion is None else [motion]
        return slots, np.array(table)

    def _composed(self, disparity: Array, with_disparity: bool = False) -> tuple[Array, Array]:
        assert self._unexplained is not None and self._walk is not None
        arguments = self.instances, *self._slots, self._walk, self._unexplained, self.camera.intrinsics
        return _compose(disparity, *arguments, with_disparity)

    def _full(self, coarse: Array) -> Array:
        return cv2.resize(coarse, (self.camera.width, self.camera.height))

    def _unknown(self, *channels: int) -> Array:
        return np.full((self.camera.height, self.camera.width, *channels), np.nan, np.float32)


@compiled
def _compose(
    disparity: Array,
    instances: Array,
    slots: Array,
    motions: Array,
    walk: Array,
    unexplained: Array,
    intrinsics: tuple[float, ...],
    with_disparity: bool,
) -> tuple[Array, Array]:
    height, width = disparity.shape
    flow, earlier = (
        np.empty((height, width, 2), np.float32),
        np.empty((height if with_disparity else 1, width), np.float32),
    )
    coarse = np.arange(width) * unexplained.shape[1] // width
    for y in range(height):
        before, loose, still = earlier[y * with_disparity], unexplained[y * unexplained.shape[0] // height], motions[0]
        for x in range(width):  # no branches, so that this loop is vectorised
            old_x, old_y, before[x] = still_pixel(still, intrinsics, x, y, disparity[y, x])
            unknown = disparity[y, x] * 0
            flow[y, x, 0], flow[y, x, 1] = x - old_x + unknown, y - old_y + unknown
        for x in range(width):
            slot = slots[instances[y, x]] if instances[y, x] else -loose[coarse[x]]
            if slot > 0 and disparity[y, x] >= 0:
                old_x, old_y, before[x] = still_pixel(motions[slot], intrinsics, x, y, disparity[y, x])
                flow[y, x, 0], flow[y, x, 1] = x - old_x, y - old_y
            elif slot < 0:
                row, column = y * walk.shape[0] // height, x * walk.shape[1] // width
                flow[y, x, 0], flow[y, x, 1] = -walk[row, column, 0], -walk[row, column, 1]
    return flow, earlier


@compiled
def _velocities(disparity: Array, instances: Array, table: Array, unexplained: Array) -> Array:
    height, width = disparity.shape
    velocity, coarse = np.empty((height, width, 3), np.float32), np.arange(width) * unexplained.shape[1] // width
    for y in range(height):
        loose = unexplained[y * unexplained.shape[0] // height]
        for x in range(width):
            known = instances[y, x] > 0 or (disparity[y, x] > 0 and not loose[coarse[x]])
            for axis in range(3):
                velocity[y, x, axis] = table[instances[y, x], axis] if known else np.nan
    return velocity
