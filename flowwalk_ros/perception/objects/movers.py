"""Boxes for things that move but have none: each patch of unexplained motion, grown over the surface it lies on."""

import warp as wp

from ...engines.device import Mirror, Step
from ...kernels import Record, block_bounds, block_sum, kernel
from ..geometry.algebra import Pinhole, unproject
from ..geometry.sampling import EMPTY, cell_size, including, intersection, nearest
from ..scene.buffers import SceneBuffers
from ..scene.state import Scene
from .unexplained import unexplained_steps

_CANDIDATES = 12  # the largest patches of a frame
_MIN_CELLS = 5
_LOWEST, _HIGHEST = 0.25, 4.5  # metres above the road; shadows lie lower, and branches higher
_SMALLEST, _LARGEST = 0.35, 16.0  # metres across
_REACH = 0.7  # metres. Motion shows on textured parts only, and the rest of the thing is beside them
_THICKNESS, _THICKNESS_SHARE = 1.0, 0.05  # of depth, within which cells lie on one surface
_NEAR, _FAR, _BISECTIONS = 0.1, 1000.0, 10  # metres, between which a patch's median depth is looked for


@wp.struct
class _Patches(Record):
    """Connected cells, by union-find. A patch's size and bounds are kept at its root, which is its first cell."""

    depths: wp.array2d[float]  # NaN where a cell is too low or too high to be part of a mover
    parents: wp.array[int]  # -1 outside all patches
    sizes: wp.array[int]
    bounds: wp.array2d[int]
    largest: wp.array[int]  # roots, in order of size; then -1


class Movers:
    def __init__(self, buffers: SceneBuffers):
        self._buffers, device = buffers, buffers.device
        self.unexplained = device.zeros(buffers.grid, int)
        self.boxes = Mirror(device, _CANDIDATES, wp.vec4)  # the unused ones are zero

    def steps(self, detected: wp.array) -> list[Step]:
        """`detected` is 1 in the cells of objects that the detector knows."""
        buffers, device, cells, patches = self._buffers, self._buffers.device, self.unexplained.size, _Patches()
        patches.depths, patches.bounds = device.zeros(buffers.grid), device.zeros((cells, 4), int)
        patches.parents, patches.sizes, patches.largest = (
            device.zeros(size, int) for size in (cells, cells, _CANDIDATES)
        )
        seen = buffers.camera, buffers.scene.array
        return [
            *unexplained_steps(buffers, self.unexplained),
            device.threads(_seed, cells, *seen, buffers.depth.dense, self.unexplained, detected, patches),
            *(device.threads(step, cells, patches) for step in (_join, _count, _rank)),
            device.blocks(_grow, _CANDIDATES, *seen, patches, self.boxes.array),
        ]


@kernel
def _seed(
    camera: Pinhole,
    scene: wp.array[Scene],
    disparity: wp.array2d[float],
    unexplained: wp.array2d[int],
    detected: wp.array2d[int],
    patches: _Patches,
) -> None:
    cell = wp.tid()
    row, column, size = cell // unexplained.shape[1], cell % unexplained.shape[1], cell_size(unexplained, camera)
    x, y = (float(column) + 0.5) * size[0] - 0.5, (float(row) + 0.5) * size[1] - 0.5
    depth = camera.focal_baseline / wp.max(nearest(disparity, camera, x, y), 0.1)
    height = scene[0].ground_height - wp.dot(scene[0].ground_axes[1], unproject(camera, x, y, depth))
    stands = not (height < _LOWEST or height > _HIGHEST)  # true without a ground, too
    patches.depths[row, column] = wp.where(stands, depth, wp.nan)
    patches.parents[cell] = wp.where(stands and unexplained[row, column] == 1 and detected[row, column] == 0, cell, -1)
    patches.sizes[cell] = 0
    for side in range(4):
        patches.bounds[cell, side] = EMPTY[side]
    if cell < _CANDIDATES:
        patches.largest[cell] = -1


@wp.func
def _root(parents: wp.array[int], start: int) -> int:
    cell = int(start)
    while parents[cell] != cell:
        cell = parents[cell]
    return cell


@kernel
def _join(patches: _Patches) -> None:
    """With the four neighbours that come earlier. Another thread may hang a root elsewhere first, hence the loop."""
    cell, columns = wp.tid(), patches.depths.shape[1]
    for n in range(wp.where(patches.parents[cell] < 0, 0, 4)):
        row, column = cell // columns + n // 3 - 1, cell % columns + n % 3 - 1
        if row >= 0 and column >= 0 and column < columns and patches.parents[row * columns + column] >= 0:
            own, other = _root(patches.parents, cell), _root(patches.parents, row * columns + column)
            while own != other:
                later, earlier = wp.max(own, other), wp.min(own, other)
                parent = wp.atomic_min(patches.parents, later, earlier)
                own = wp.where(parent == later, earlier, parent)
                other = earlier


@kernel
def _count(patches: _Patches) -> None:
    cell, columns = wp.tid(), patches.depths.shape[1]
    if patches.parents[cell] >= 0:
        root = _root(patches.parents, cell)
        patches.parents[cell] = root
        wp.atomic_add(patches.sizes, root, 1)
        wp.atomic_min(patches.bounds, root, 0, cell % columns)
        wp.atomic_min(patches.bounds, root, 1, cell // columns)
        wp.atomic_max(patches.bounds, root, 2, cell % columns + 1)
        wp.atomic_max(patches.bounds, root, 3, cell // columns + 1)


@kernel
def _rank(patches: _Patches) -> None:
    cell = wp.tid()
    size, rank = patches.sizes[cell], int(0)
    if size >= _MIN_CELLS:
        for other in range(patches.sizes.shape[0]):
            rank += int(patches.sizes[other] + int(other < cell) > size)
        if rank < _CANDIDATES:
            patches.largest[rank] = cell


@wp.func
def _cells_between(
    patches: _Patches, within: wp.vec4i, root: int, near: float, far: float, lane: int
) -> tuple[int, wp.vec4i]:
    """The number and bounds of the cells `within` whose depth lies between; of one patch, unless `root` is -1."""
    count, bounds = int(0), wp.vec4i(EMPTY)
    for y in range(within[1], within[3]):
        for x in range(within[0] + lane, within[2], wp.block_dim()):
            depth = patches.depths[y, x]
            if depth > near and depth < far and (root < 0 or patches.parents[y * patches.depths.shape[1] + x] == root):
                count, bounds = count + 1, including(bounds, x, y)
    return block_sum(count), block_bounds(bounds)


@kernel
def _grow(camera: Pinhole, scene: wp.array[Scene], patches: _Patches, boxes: wp.array[wp.vec4]) -> None:
    n, lane = wp.tid()
    root, box = patches.largest[n], wp.vec4()
    if root >= 0:
        edges, size = patches.bounds[root], cell_size(patches.depths, camera)
        bounds, near, far = wp.vec4i(edges[0], edges[1], edges[2], edges[3]), float(_NEAR), float(_FAR)
        while far > near * wp.pow(_FAR / _NEAR, 1.01 / float(1 << _BISECTIONS)):
            middle = wp.sqrt(near * far)
            nearer, _bounds = _cells_between(patches, bounds, root, 0.0, middle, lane)
            near, far = (
                wp.where(2 * nearer < patches.sizes[root], middle, near),
                wp.where(2 * nearer < patches.sizes[root], far, middle),
            )
        thickness, metres = _THICKNESS + _THICKNESS_SHARE * far, size[0] * far / camera.fx  # across a cell
        count, bounds = _cells_between(patches, bounds, root, far - thickness, far + thickness, lane)
        image = wp.vec4i(0, 0, patches.depths.shape[1], patches.depths.shape[0])
        for _ in range(wp.min(int(wp.ceil(_REACH / metres)), image[3])):
            around = intersection(bounds + wp.vec4i(-1, -1, 1, 1), image)
            count, bounds = _cells_between(patches, around, -1, far - thickness, far + thickness, lane)
        width, height = float(bounds[2] - bounds[0]) * metres, float(bounds[3] - bounds[1]) * metres
        if count > 0 and width > _SMALLEST and width < _LARGEST and height > _SMALLEST:
            below = wp.where(wp.isfinite(scene[0].ground_height), _LOWEST / metres, 0.0)
            box = wp.cw_mul(
                wp.vec4(bounds) + wp.vec4(0.0, 0.0, 0.0, below), wp.vec4(size[0], size[1], size[0], size[1])
            )
    if lane == 0:
        boxes[n] = box
