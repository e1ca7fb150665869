"""Bodies that move along arcs, a rig among them, and everything that is true of its view.

World axes are those of a level camera: x right, y down, z forward. The ground is y = 0.
"""

import itertools
import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from ..arrays import Array
from ..perception.camera import Camera, rigid, transform
from ..perception.detections import Detection
from .meshes import NO_MESH, Mesh, MeshStore
from .raycast import SKY, SOLID, Stage, Vector, nearest_solids, paint

_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))
_EDGES = np.array([(a, b) for a, b in itertools.combinations(range(8), 2) if (a ^ b) in (1, 2, 4)])
_FAR = 1e6
_ROUNDING = 1e-3  # metres by which a ray's depth, in single precision, may fall short


@dataclass(frozen=True)
class Finish:
    """A surface. `raycast_kernels.Solid` describes the fields."""

    colour: Vector
    texture: int
    texels: float
    contrast: float
    gloss: float = 0
    holes: float = -9
    picture: int = SKY
    bulge: float = 0.3


@dataclass(frozen=True)
class Part:
    """A solid within a body. Limbs `swing` about their top by that many radians."""

    centre: Vector
    size: Vector
    finish: Finish
    roundness: Vector = (0, 0, 0)
    taper: Vector = (0, 0, 0)
    rotation: Vector = (0, 0, 0)
    swing: float = 0
    mesh: Mesh = NO_MESH  # from the scene's store


@dataclass(frozen=True)
class Arc:
    """Steady motion over the ground. Heading 0 is along z, and a positive yaw rate turns right."""

    x: float = 0
    z: float = 0
    heading: float = 0
    speed: float = 0
    yaw_rate: float = 0

    def world_from_body(self, time: float) -> Array:
        half_turn = self.yaw_rate * time / 2
        chord, course = self.speed * time * np.sinc(half_turn / math.pi), self.heading + half_turn
        place = self.x + chord * math.sin(course), 0, self.z + chord * math.cos(course)
        return rigid((0, course + half_turn, 0), place)


@dataclass(frozen=True)
class Body:
    """Road users have a `label`; scenery has none."""

    parts: list[Part]
    arc: Arc = field(default_factory=Arc)
    label: str | None = None

    @cached_property
    def extent(self) -> Array:
        """The low and high corner of the box around the parts, in the body's axes."""
        centres, sizes = np.array([(part.centre, part.size) for part in self.parts]).transpose(1, 0, 2)
        return np.array([(centres - sizes / 2).min(0), (centres + sizes / 2).max(0)])


@dataclass(frozen=True)
class TrueObject:
    """A road user in view. Position (its box's centre) and ground velocity are in the camera's axes."""

    id: int
    label: str
    box: tuple[float, float, float, float]
    position: Array
    velocity: Array
    clear: bool = True  # not cut by the image's edge, and at most partly hidden
    detectable: bool = True  # large and visible enough for a detector to find
    pixels: int = 0

    @property
    def detection(self) -> Detection:
        return Detection(self.box, 1.0, self.label)


@dataclass(frozen=True)
class Scene:
    camera: Camera
    path: Arc  # of the rig
    mount: Array  # rig_from_camera
    bodies: list[Body]  # the first part of the first is the ground
    atlas: Array
    light: Array  # as in `Stage`
    sway: Vector = (0, 0, 0)  # how far the rig rocks about each axis, in radians
    meshes: MeshStore = field(default_factory=MeshStore)

    def view(self, time: float) -> "View":
        return View(self, time)

    def world_from_camera(self, time: float) -> Array:
        rocking = rigid(np.sin(np.array([5.0, 3.1, 4.3]) * time) * self.sway, (0, 0, 0))
        return np.asarray(self.path.world_from_body(time) @ self.mount @ rocking)

    def world_from_parts(self, time: float) -> Array:
        angles = np.outer([part.swing for part in self._parts], (math.sin(6 * time), 0, 0))
        swings = np.tile(np.eye(4), (len(angles), 1, 1))
        swings[:, :3, :3] = Rotation.from_rotvec(angles).as_matrix()
        swings[:, :3, 3] = (swings[:, :3, 1] - (0, 1, 0)) * self.halves[:, 1:2]
        bodies = np.array([body.arc.world_from_body(time) for body in self.bodies])
        return np.asarray(bodies[self.owners] @ self._body_from_parts @ swings)

    @cached_property
    def owners(self) -> Array:
        """The body of each part."""
        return np.repeat(np.arange(len(self.bodies)), [len(body.parts) for body in self.bodies])

    @cached_property
    def halves(self) -> Array:
        """Half the size of each part."""
        return np.array([part.size for part in self._parts]) / 2

    @cached_property
    def solids(self) -> Array:
        rows = [
            (np.divide(part.size, 2), part.taper, part.roundness, *vars(part.finish).values(), *part.mesh)
            for part in self._parts
        ]
        return np.array(rows, SOLID)

    @cached_property
    def _parts(self) -> list[Part]:
        return [part for body in self.bodies for part in body.parts]

    @cached_property
    def _body_from_parts(self) -> Array:
        return np.array([rigid(part.rotation, part.centre) for part in self._parts])


class View:
    """The scene at one time. Each property is computed when it is first read."""

    def __init__(self, scene: Scene, time: float):
        self.scene, self.time, self.camera = scene, time, scene.camera
        self.world_from_camera = scene.world_from_camera(time)
        self.camera_from_parts = np.linalg.inv(self.world_from_camera) @ scene.world_from_parts(time)
        self._stage = self._staged(0)
        self._nearest, self.depth = nearest_solids(self._stage, self.camera)  # depth is infinite for the sky

    @cached_property
    def left(self) -> Array:
        return paint(self._stage, self.camera, self._nearest)

    @cached_property
    def right(self) -> Array:
        stage, nearest, _ = self._from_right
        return paint(stage, self.camera, nearest)

    @property
    def right_depth(self) -> Array:
        return self._from_right[2]

    @cached_property
    def instances(self) -> Array:
        """Each pixel's `TrueObject.id`, or 0."""
        ids = [owner if self.scene.bodies[owner].label else 0 for owner in self.scene.owners]
        return np.array([*ids, 0], np.uint16)[self._nearest]

    @cached_property
    def objects(self) -> list[TrueObject]:
        found = []
        for number in np.flatnonzero(np.bincount(self.instances.ravel())[1:]) + 1:
            body, (rows, columns) = self.scene.bodies[number], np.nonzero(self.instances == number)
            poses = [body.arc.world_from_body(self.time + step) for step in (-1e-3, 0, 1e-3)]
            camera_from_world = np.linalg.inv(self.world_from_camera)
            before, now, after = (transform(camera_from_world @ pose, body.extent.mean(0)) for pose in poses)
            box = float(columns.min()), float(rows.min()), float(columns.max() + 1), float(rows.max() + 1)
            width, height = box[2] - box[0], box[3] - box[1]
            detectable = width >= 8 and height >= 14 and len(rows) > 0.25 * width * height
            outline = self._stage.bounds[self.scene.owners == number]
            whole = np.prod(outline[:, 2:].max(0) - outline[:, :2].min(0))
            inside = min(box[:2]) > 0 and box[2] < self.camera.width and box[3] < self.camera.height
            clear = bool(detectable and inside and len(rows) > 0.25 * whole)
            velocity = (after - before) / 2e-3
            found.append(TrueObject(int(number), str(body.label), box, now, velocity, clear, detectable, len(rows)))
        return found

    def points_in(self, other: "View") -> Array:
        """Where the point at each pixel is at the other view's time, in that view's axes: (H, W, 3)."""
        sky = np.linalg.inv(other.world_from_camera) @ self.world_from_camera
        motions = np.concatenate([other.camera_from_parts @ np.linalg.inv(self.camera_from_parts), [sky]])
        motions = motions[:, :3].astype(np.float32)[self._nearest]
        depth = np.where(self._nearest == SKY, np.float32(_FAR), self.depth)
        points = self.camera.unproject(self.camera.pixels(), depth)
        return np.asarray(np.einsum("hwij,hwj->hwi", motions[..., :3], points) + motions[..., 3])

    def flow_to(self, other: "View") -> Array:
        return self.camera.project(self.points_in(other)) - self.camera.pixels()

    @cached_property
    def _from_right(self) -> tuple[Stage, Array, Array]:
        stage = self._staged(self.camera.baseline or 0)
        return stage, *nearest_solids(stage, self.camera)

    def _staged(self, shift: float) -> Stage:
        scene, left_from_eye = self.scene, rigid((0, 0, 0), (shift, 0, 0))
        eye_from_parts = np.linalg.inv(left_from_eye) @ self.camera_from_parts
        poses = [(body, body.arc.world_from_body(self.time)) for body in scene.bodies if body.label]
        shadows = [(*pose[::2, 3], pose[0, 0], pose[0, 2], *body.extent[1, ::2]) for body, pose in poses]
        return Stage(
            scene.solids,
            np.linalg.inv(eye_from_parts),
            _bounds(self.camera, eye_from_parts, scene.halves),
            eye_from_parts[:, 2, 3] - (np.abs(eye_from_parts[:, 2, :3]) * scene.halves).sum(1) - _ROUNDING,
            self.world_from_camera @ left_from_eye,
            np.array(shadows, float).reshape(-1, 6),
            scene.atlas,
            scene.light,
            scene.meshes.faces,
            scene.meshes.skins,
        )


def _bounds(camera: Camera, camera_from_parts: Array, half: Array, near: float = 0.1) -> Array:
    """The pixels that each part can cover: around its corners, and where its edges pass the camera."""
    corners = np.einsum("pij,pcj->pci", camera_from_parts[:, :3, :3], _CORNERS * half[:, None])
    corners += camera_from_parts[:, None, :3, 3]
    start, end = corners[:, _EDGES[:, 0]], corners[:, _EDGES[:, 1]]
    share = ((near - start[..., 2]) / (end[..., 2] - start[..., 2] + 1e-12)).clip(0, 1)
    pixels = camera.project(np.concatenate([corners, start + share[..., None] * (end - start)], 1))
    low, high = np.nan_to_num(pixels, nan=_FAR).min(1), np.nan_to_num(pixels, nan=-_FAR).max(1)
    return np.clip(np.hstack([low, high + 1]), 0, (camera.width, camera.height) * 2).astype(np.int64)
