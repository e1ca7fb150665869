"""Points on what is taken to be still, and what they show of the rig's vertical offset."""

import numpy as np
import warp as wp

from ...engines.device import Step
from ...kernels import block_sum, kernel
from ..geometry.points import MOST_POINTS, Point, Region, select_points
from ..geometry.rows import rows_of
from .buffers import SceneBuffers
from .state import Scene

MIN_POINTS = 40
_CELLS = 1100  # about half of them yield a point
_MIN_DROPS = 20  # points that show a vertical offset
_LARGEST_DROP = 2.0  # pixels; a patch shows no more
_BISECTIONS = 10


class StillPoints:
    def __init__(self, buffers: SceneBuffers):
        self._buffers, device = buffers, buffers.device
        self.points, self.count = device.zeros((1, MOST_POINTS), Point), device.zeros(1, int)
        self.rows = rows_of(device.array(np.ones(1, np.int32), int))

    def steps(self, taken: wp.array) -> list[Step]:
        """`taken` is a map of any size, with 0 where no object is expected."""
        buffers, camera = self._buffers, self._buffers.camera
        whole = np.array([((0, 0, camera.width, camera.height), 0, _CELLS)], Region.numpy_dtype())
        region = buffers.device.array(whole, Region)
        sources = buffers.detail, buffers.slots.array, buffers.depth.known, buffers.bias
        return [
            buffers.device.blocks(select_points, 1, self.rows, camera, region, taken, *sources, self.points, self.count)
        ]

    def vertical_offset(self) -> Step:
        return self._buffers.device.blocks(_median_drop, 1, self.points, self.count, self._buffers.scene.array)


@wp.func
def _drops_below(points: wp.array[Point], count: int, limit: float, lane: int) -> int:
    below = int(0)
    for n in range(lane, count, wp.block_dim()):
        below += wp.where(points[n].drop < limit, 1, 0)
    return block_sum(below)


@kernel
def _median_drop(points: wp.array2d[Point], count: wp.array[int], scene: wp.array[Scene]) -> None:
    """Pixels by which the right image sits lower than the left. It reads low beyond about one pixel."""
    _block, lane = wp.tid()
    total, median, step = _drops_below(points[0], count[0], wp.inf, lane), float(0.0), float(_LARGEST_DROP)
    while step > _LARGEST_DROP / float(1 << _BISECTIONS):
        step *= 0.5
        median += wp.where(2 * _drops_below(points[0], count[0], median, lane) < total, step, -step)
    if lane == 0:
        scene[0].vertical_offset = wp.where(total > _MIN_DROPS, median, wp.nan)
