"""What one step gives. Full-size maps are computed when they are first read, so unused ones cost nothing."""

from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from ..arrays import Array, compiled, inlined
from .camera import Camera
from .depth import Stereo
from .ego_motion import EgoMotion
from .ground import Ground
from .sampling import moved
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
        if self._stereo is None:
            return self._unknown()
        # Interpolation across a step lies on neither surface, so there the nearer one is taken.
        coarse = np.maximum(self._stereo.disparity, 0)
        smooth = self._full(coarse)
        nearer = cv2.dilate(self._full(coarse, cv2.INTER_NEAREST_EXACT), np.ones((3, 3), np.uint8))
        return np.where(nearer - smooth > 2, nearer, smooth)

    @property
    def matched_disparity(self) -> Array:
        """The same without the rig's learned error taken out: where the right image shows each pixel."""
        return self._unknown() if self._stereo is None else self._full(self._stereo.matched)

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
        return (self._composed(self.disparity) or [self._unknown(2)])[0]

    def dense_scene_flow(self) -> tuple[Array, Array]:
        """`scene_flow` and each point's previous disparity at every pixel, as benchmarks ask for."""
        return self._composed(self.dense_disparity, with_disparity=True) or (self.flow, self.dense_disparity)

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

    def _composed(self, disparity: Array, with_disparity: bool = False) -> tuple[Array, Array] | None:
        if self.ego_motion is None or self._unexplained is None or self._walk is None:
            return None
        arguments = self.instances, *self._slots, self._walk, self._unexplained, self.camera.intrinsics
        return _compose(disparity, *arguments, with_disparity)

    def _full(self, coarse: Array, interpolation: int = cv2.INTER_LINEAR) -> Array:
        return cv2.resize(coarse, (self.camera.width, self.camera.height), interpolation=interpolation)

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
    for y in range(height):
        before, loose, ids = earlier[y * with_disparity], unexplained[y * unexplained.shape[0] // height], instances[y]
        _compose_run(disparity[y], y, y * 0, motions[0], intrinsics, flow[y].reshape(-1), before)
        for cell in np.nonzero(loose)[0]:
            for x in range(cell * width // len(loose), (cell + 1) * width // len(loose)):
                if not ids[x]:
                    _copy_walk(walk, flow, x, y)
        start = 0
        for x in range(1, width + 1 if len(slots) > 1 else 0):
            if x == width or ids[x] != ids[start]:
                slot = slots[ids[start]]
                if slot > 0:
                    _compose_run(
                        disparity[y, start:x],
                        y,
                        start,
                        motions[slot],
                        intrinsics,
                        flow[y, start:x].reshape(-1),
                        before[start:x],
                    )
                for column in range(start, x if slot < 0 else start):
                    _copy_walk(walk, flow, column, y)
                start = x
    return flow, earlier


@inlined
def _copy_walk(walk: Array, flow: Array, x: int, y: int) -> None:
    row, column = y * walk.shape[0] // flow.shape[0], x * walk.shape[1] // flow.shape[1]
    flow[y, x, 0], flow[y, x, 1] = -walk[row, column, 0], -walk[row, column, 1]


@compiled
def _compose_run(
    disparity: Array, y: int, start: int, motion: Array, intrinsics: tuple[float, ...], flow: Array, earlier: Array
) -> None:
    """`still_pixel` along part of a row, in single precision and without branches, so that it is vectorised."""
    fx, fy, cx, cy, focal_baseline = intrinsics
    ray = moved(motion, (start - cx) / fx, (y - cy) / fy, 1.0)
    terms = np.empty((3, 3), np.float32)  # for each axis: at the first pixel, per pixel, and per pixel of disparity
    for axis, focal in enumerate((fx, fy, 1.0)):
        terms[axis, 0], terms[axis, 1] = focal * (ray[axis] - motion[axis, 3]), focal * motion[axis, 0] / fx
        terms[axis, 2] = focal * motion[axis, 3] / focal_baseline
    (x0, x1, x2), (y0, y1, y2), (z0, z1, z2) = terms[0], terms[1], terms[2]
    across, down = np.float32(start - cx), np.float32(y - cy)
    for n in range(len(disparity)):
        step, own = np.float32(n), disparity[n]
        inverse = np.float32(1) / max(z0 + z1 * step + z2 * own, np.float32(0.02))
        flow[2 * n] = across + step - (x0 + x1 * step + x2 * own) * inverse
        flow[2 * n + 1] = down - (y0 + y1 * step + y2 * own) * inverse
        earlier[n] = own * inverse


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
