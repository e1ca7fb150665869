"""From each box's crop of logits to one map of which object owns each cell."""

from typing import Any

import warp as wp

from ...engines.models import CROP_MARGIN, CROP_SIDE
from ...kernels import block_sum, kernel
from ..geometry.algebra import Pinhole, xy
from ..geometry.points import OWNER_BITS, Region, owner
from ..geometry.rows import Rows, row_of
from ..geometry.sampling import area_of, at_pixel, cell_size, cells_of, size_of, straddle
from .classes import UNKNOWN_KIND, usual_size
from .records import Shape, Target

_Line: Any = wp.types.vector(CROP_SIDE, wp.float32)
_THRESHOLD = -0.5  # below even odds, since an outline that is in doubt costs less drawn too wide
_NEARNESS = 10.0  # logits that an object gains over another by being e times nearer
_STRONGEST, _CLAIM_STEPS = 250.0, 1024.0  # a claim is a score within these bounds, in these steps, over its owner
_MIN_FILL = 0.04  # of its box; with a smaller mask, an object that has no new box counts as hidden
_CELLS = 300.0  # on a mask; more than half of them yield a point
_FULLY_SAMPLED, _LEAST_SHARE = 16.0, 0.4  # more objects than this share as many cells, down to this share each
_SPARSEST = 0.25  # a mask that fills less of its box gets fewer cells
_DEPTH_SLACK, _DEPTH_SLACK_SHARE, _UNKNOWN_SPEED_SLACK = 1.0, 0.12, 2.0  # by which an expected depth may be off
_UNKNOWN_LENGTH = 4.0


@wp.func
def _crop_cell(box: wp.vec4, x: float, y: float) -> wp.vec2:
    """Where a place in the image lies in the crop of `box`."""
    shares = wp.cw_div(wp.vec2(x, y) - xy(box), size_of(box)) + wp.vec2(CROP_MARGIN)
    return shares * (float(CROP_SIDE) / (1.0 + 2.0 * CROP_MARGIN)) - wp.vec2(0.5)


@kernel
def rank_shapes(
    rows: Rows,
    camera: Pinhole,
    targets: wp.array[Target],
    logits: wp.array3d[float],
    disparity: wp.array2d[float],
    shapes: wp.array[Shape],
) -> None:
    """Where masks overlap, the nearer object wins. At about the same depth, the surer and smaller one does."""
    block, lane = wp.tid()
    n = row_of(rows, block)
    if n < 0:
        return
    box, crop, total, side = targets[n].box, logits[targets[n].row], wp.vec2(), (CROP_SIDE - 6) // 2
    for cell in range(lane, side * side, wp.block_dim()):
        row, column = 3 + cell // side * 2, 3 + cell % side * 2
        shares = wp.vec2(float(column) + 0.5, float(row) + 0.5) * ((1.0 + 2.0 * CROP_MARGIN) / float(CROP_SIDE))
        place = xy(box) + wp.cw_mul(shares - wp.vec2(CROP_MARGIN), size_of(box))
        total += wp.vec2(at_pixel(disparity, camera, place[0], place[1]), 1.0) * wp.max(crop[row, column], 1.0e-3)
    total = block_sum(total)
    typical = wp.max(total[0] / total[1], 0.1)
    if lane == 0:
        rank = _NEARNESS * wp.log(typical) - wp.log(area_of(box))
        shapes[n] = Shape(targets[n].row, box, rank, camera.focal_baseline / typical)


@kernel
def clear(claims: wp.array[int]) -> None:
    claims[wp.tid()] = 0


@kernel
def paint(
    rows: Rows, camera: Pinhole, shapes: wp.array[Shape], logits: wp.array3d[float], claims: wp.array2d[int]
) -> None:
    """`claims` covers the image at any size, and starts as zeros. Shape n marks its cells with the `owner` n + 1."""
    block, lane = wp.tid()
    n = row_of(rows, block)
    if n < 0 or shapes[n].row < 0:
        return
    shape, size = shapes[n], cell_size(claims, camera)
    cells, crop, origin = (
        cells_of(shape.box, claims, camera),
        logits[shape.row],
        _crop_cell(shape.box, 0.5 * size[0], 0.5 * size[1]),
    )
    pitch = _crop_cell(shape.box, 1.5 * size[0], 1.5 * size[1]) - origin
    for y in range(cells[1], cells[3]):
        row, down = straddle(origin[1] + float(y) * pitch[1], CROP_SIDE)
        line = _Line()
        for column in range(CROP_SIDE):
            line[column] = crop[row, column] + (crop[row + 1, column] - crop[row, column]) * down
        for x in range(cells[0] + lane, cells[2], wp.block_dim()):
            left, across = straddle(origin[0] + float(x) * pitch[0], CROP_SIDE)
            logit = line[left] + (line[left + 1] - line[left]) * across
            if logit > _THRESHOLD:
                score = int((wp.clamp(logit + shape.rank, -_STRONGEST, _STRONGEST) + _STRONGEST) * _CLAIM_STEPS)
                wp.atomic_max(claims, y, x, score << OWNER_BITS | (n + 1))


@wp.func
def _could_be_at(target: Target, depth: float) -> bool:
    """False where a box without a detection has slid onto something in front of the object, or behind it."""
    length = wp.where(target.kind == UNKNOWN_KIND, _UNKNOWN_LENGTH, usual_size(target.kind)[0])
    slack = (
        _DEPTH_SLACK + _DEPTH_SLACK_SHARE * target.depth + wp.where(target.has_velocity == 1, 0.0, _UNKNOWN_SPEED_SLACK)
    )
    return target.depth == 0.0 or (depth > target.depth - 0.5 * length - slack and depth < target.depth + slack)


@kernel
def choose_regions(
    rows: Rows,
    camera: Pinhole,
    targets: wp.array[Target],
    shapes: wp.array[Shape],
    claims: wp.array2d[int],
    regions: wp.array[Region],
) -> None:
    """Where each target's points are to be chosen. One that turns out to be hidden gets no cells."""
    block, lane = wp.tid()
    n = row_of(rows, block)
    if n < 0:
        return
    target, owned = targets[n], int(0)
    cells = cells_of(target.box, claims, camera)
    for y in range(cells[1], cells[3]):
        for x in range(cells[0] + lane, cells[2], wp.block_dim()):
            owned += wp.where(owner(claims[y, x]) == n + 1, 1, 0)
    fill = float(block_sum(owned)) / float((cells[2] - cells[0]) * (cells[3] - cells[1]))
    there = target.confirmed == 1 or (fill > _MIN_FILL and _could_be_at(target, shapes[n].depth))
    share = wp.clamp(_FULLY_SAMPLED / float(rows.count[0]), _LEAST_SHARE, 1.0)
    if lane == 0:
        regions[n] = Region(target.box, n + 1, wp.where(there, _CELLS * share / wp.max(fill, _SPARSEST), 0.0))
