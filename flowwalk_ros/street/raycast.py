"""Runs the ray caster's kernels on NumPy arrays.

They run on the CPU, so that a scene looks the same on every machine and leaves the GPU to the pipeline.
"""

from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import warp as wp

from ..arrays import Array
from ..kernels import start_warp
from ..perception.camera import Camera
from . import raycast_kernels as kernels

Vector = tuple[float, float, float]
SKY: int = kernels.SKY
NO_SKIN: int = kernels.NO_SKIN
SOLID = np.dtype(kernels.Solid.numpy_dtype())  # type: ignore[attr-defined]
_PREPARING = Lock()  # Warp compiles at the first launch, which two threads must not do at once


class Stage(NamedTuple):
    """A scene at one instant, as one camera sees it."""

    solids: Array  # of SOLID; the first is the ground
    solid_from_camera: Array  # (P, 4, 4)
    bounds: Array  # (P, 4): x_min, y_min, x_max, y_max, in pixels
    closest: Array  # (P,): no point of the solid has less depth
    world_from_camera: Array
    shadows: Array  # (N, 6): x, z, cosine and sine of the heading, half width, half length
    atlas: Array
    light: Array  # the sun's direction in the world (3), ambient share, sky brightness, dappling, cloud tile
    faces: Array  # these two as in `meshes.MeshStore`
    skins: Array


def nearest_solids(stage: Stage, camera: Camera) -> tuple[Array, Array]:
    """Which solid each pixel's centre sees, and at what depth."""
    shape = camera.height, camera.width
    nearest, depth = np.full(shape, SKY, np.int32), np.full(shape, np.inf, np.float32)
    in_view = np.flatnonzero((stage.bounds[:, 2:] > stage.bounds[:, :2]).all(1))
    arrays = (
        _shared(in_view[np.argsort(stage.closest[in_view])].astype(np.int32), wp.int32),
        _shared(stage.closest.astype(np.float32), wp.float32),
        _shared(stage.bounds.astype(np.int32), wp.vec4i),
        _shared(nearest, wp.int32),
        _shared(depth, wp.float32),
    )
    _run(kernels.nearest_solids, camera.height, _world(stage, camera), *arrays)
    return nearest, depth


def paint(stage: Stage, camera: Camera, nearest: Array) -> Array:
    """The RGB image."""
    image = np.empty((*nearest.shape, 3), np.uint8)
    _run(kernels.paint, nearest.shape, _world(stage, camera), _shared(nearest, wp.int32), _shared(image, wp.uint8))
    return image


def _run(kernel: Any, threads: int | tuple[int, ...], *arguments: Any) -> None:
    with _PREPARING:
        launch = wp.launch(kernel, threads, arguments, device="cpu", record_cmd=True)
    launch.launch()


def _shared(values: Array, kind: Any) -> Any:
    with _PREPARING:
        start_warp()
        return wp.array(values, dtype=kind, device="cpu", copy=False)


def _world(stage: Stage, camera: Camera) -> Any:
    world = kernels.World()
    world.solids = _shared(stage.solids, kernels.Solid)
    world.solid_from_camera = _shared(stage.solid_from_camera.astype(np.float32), wp.mat44)
    world.world_from_camera = wp.mat44(stage.world_from_camera)
    world.shadows = _shared(stage.shadows.astype(np.float32), wp.float32)
    world.atlas = _shared(stage.atlas, wp.float32)
    world.faces, world.skins = _shared(stage.faces, wp.mat33), _shared(stage.skins, wp.float32)
    world.sun, world.cloud = wp.vec3(stage.light[:3]), int(stage.light[6])
    world.ambient, world.sky, world.dappling = stage.light[3:6].tolist()
    world.focal, world.centre = wp.vec2(camera.intrinsics[:2]), wp.vec2(camera.intrinsics[2:4])
    return world
