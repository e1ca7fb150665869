"""Measures every target of a frame: its mask, its points, its 3D box and its motion."""

from typing import Any

import numpy as np
import warp as wp

from ...arrays import Array
from ...engines.device import Mirror, Step, Work
from ...kernels import reshaped
from ..geometry.points import MOST_POINTS, Point, Region, select_points
from ..geometry.rows import rows_of, shared_out
from ..scene.buffers import SceneBuffers
from .cuboid import fit_cuboids
from .head import Head
from .masks import choose_regions, clear, paint, rank_shapes
from .motion import MotionFits
from .records import CHOICE, COUNT, MOST_TARGETS, Box3, Motion, Shape, Target


class Measuring:
    """Each array has a row for each target. `tracks` is the number of rows under which masks are kept."""

    def __init__(self, buffers: SceneBuffers, tracks: int):
        self._buffers, device = buffers, buffers.device
        self.choice, self.targets = Mirror(device, CHOICE + 2 * MOST_TARGETS, int), device.zeros(MOST_TARGETS, Target)
        self.count = self.choice.array[COUNT : COUNT + 1]
        self.head, self.rows = Head(buffers, self.targets, self.choice.array, tracks), rows_of(self.count)
        self.shapes, self.regions, self.cuboids, self.motions = (
            device.zeros(MOST_TARGETS, record) for record in (Shape, Region, Box3, Motion)
        )
        self.claims = device.zeros(buffers.matched.shape, int)
        self._points, self._counts = device.empty((MOST_TARGETS, MOST_POINTS), Point), device.zeros(MOST_TARGETS, int)
        self._fits = MotionFits(buffers, self.targets, self.head.velocities, self._points, self._counts)

    def upload(self, rows: Array, inspected: Array) -> int:
        """The targets' tracks, and which targets the object network is to look at. Returns the batches that takes."""
        choice = np.concatenate([(len(rows), len(inspected), 0), rows, inspected])
        self.choice.host[: len(choice)] = choice
        self.choice.upload(len(choice))
        return -(-len(inspected) // self._buffers.networks.batch)

    def work(self) -> Work:
        """All that follows the object network."""
        device, camera, logits = self._buffers.device, self._buffers.camera, self.head.logits
        disparity, flat = self._buffers.depth.dense, reshaped(self.claims, (self.claims.size,))
        return [
            device.blocks(rank_shapes, MOST_TARGETS, self.rows, camera, self.targets, logits, disparity, self.shapes),
            device.threads(clear, self.claims.size, flat),
            device.blocks(paint, MOST_TARGETS, self.rows, camera, self.shapes, logits, self.claims),
            *shared_out(device, self.count, MOST_TARGETS, self._each_target),
        ]

    def _each_target(self, size: int, rows: Any) -> list[Step]:
        buffers, blocks, targets = self._buffers, self._buffers.device.blocks, self.targets
        regions = blocks(choose_regions, size, rows, buffers.camera, targets, self.shapes, self.claims, self.regions)
        if not buffers.stereo:
            return [regions]
        images: tuple[wp.array, ...] = buffers.detail, buffers.slots.array, buffers.depth.known, buffers.bias
        points = self._points, self._counts
        return [
            regions,
            blocks(select_points, size, rows, buffers.camera, self.regions, self.claims, *images, *points),
            blocks(fit_cuboids, size, rows, buffers.scene.array, targets, *points, self.cuboids),
            *self._fits.steps(size, rows, self.cuboids, self.motions),
        ]
