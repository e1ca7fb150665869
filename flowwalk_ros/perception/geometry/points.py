"""Sparse points at full resolution: in each cell of a region, the strongest edge whose depth is known."""

import warp as wp

from ...kernels import Record, block_offset, block_sum, kernel
from .algebra import Pinhole, Vec6, Vec8, unproject
from .detail import Detail, Strips, pixel, sample, strip
from .disparity_bias import bias_at
from .rows import Rows, row_of
from .sampling import at_pixel, nearest

MOST_POINTS = 1280  # in one region
OWNER_BITS = 10  # a map of labels names a cell's region in these, and may use the higher ones as it likes
_BORDER = 4  # pixels: a patch and its gradient must fit
_MIN_GRADIENT = 1.2  # of band-passed brightness over two pixels; noise alone stays below it
_LEVEL_EDGE_WORTH = 0.4  # only upright edges show depth
_SAMPLES = 5  # to a side of a cell, among which its strongest edge is looked for
_MIN_DISPARITY = 0.3
_PATCH = wp.constant(Vec8(1, 1, 1, 1, 1, 0, 0, 0))  # the five pixels of a strip that belong to a patch


@wp.struct
class Point(Record):
    position: wp.vec3  # metres
    x: float
    y: float
    disparity: float
    drop: float  # how far below the left image's row the right one shows it; NaN if that cannot be seen
    bias: float  # what was added to the measured disparity
    bias_slope: float  # its change along the row
    brightness: wp.vec4  # band-passed: the fine level's left and right, then the coarse level's


@wp.struct
class Region(Record):
    box: wp.vec4
    label: int
    cells: float  # into about how many the box is cut; 0 for no points


@wp.func
def owner(label: int) -> int:
    return label & ((1 << OWNER_BITS) - 1)


@kernel
def select_points(
    rows: Rows,
    camera: Pinhole,
    regions: wp.array[Region],
    labels: wp.array2d[int],
    detail: Detail,
    slots: wp.array[int],
    known: wp.array2d[float],
    bias: wp.array[Vec6],
    points: wp.array2d[Point],
    counts: wp.array[int],
) -> None:
    """Each region's points, from the top row of cells down. `known` is the disparity that can be trusted."""
    block, lane = wp.tid()
    n = row_of(rows, block)
    if n < 0:
        return
    region, left, right = regions[n], detail.fine[slots[0], 0], detail.fine[slots[0], 1]
    x0, y0 = wp.max(int(region.box[0]), _BORDER), wp.max(int(region.box[1]), _BORDER)
    x1, y1 = wp.min(int(region.box[2]), left.shape[1] - _BORDER), wp.min(int(region.box[3]), left.shape[0] - _BORDER)
    width, height = wp.max(x1 - x0, 0), wp.max(y1 - y0, 0)
    side = wp.max(int(wp.ceil(wp.sqrt(float(width * height) / wp.max(region.cells, 1.0)))), 1)
    columns, count = (width + side - 1) // side, int(0)
    cells = wp.where(region.cells > 0.0, columns * ((height + side - 1) // side), 0)
    for first in range(0, cells, wp.block_dim()):
        cell, point = first + lane, Point()
        start, top = x0 + cell % columns * side, y0 + cell // columns * side
        middle = float(wp.min(start + side // 2, x1)), float(wp.min(top + side // 2, y1))
        if cell < cells and owner(nearest(labels, camera, middle[0], middle[1])) == region.label:
            x, y = _strongest_edge(left, wp.vec4i(start, top, wp.min(start + side, x1), wp.min(top + side, y1)), side)
            if x >= 0 and _well_inside(labels, camera, region.label, float(x), float(y), wp.where(side < 3, 1.0, 2.0)):
                point = _point_at(camera, left, right, known, bias[0], x, y)
        found = wp.where(point.disparity > _MIN_DISPARITY, 1, 0)
        index = count + block_offset(found)
        count += block_sum(found)
        if found == 1 and index < MOST_POINTS:
            matched = point.x - point.disparity + point.bias
            point.brightness = wp.vec4(
                pixel(left, int(point.y), int(point.x)),
                sample(right, matched, point.y),
                sample(detail.coarse[slots[0], 0], 0.5 * point.x, 0.5 * point.y),
                sample(detail.coarse[slots[0], 1], 0.5 * matched, 0.5 * point.y),
            )
            points[n, index] = point
    if lane == 0:
        counts[n] = wp.min(count, MOST_POINTS)


@wp.func
def _strongest_edge(image: Strips, cell: wp.vec4i, side: int) -> tuple[int, int]:
    """Its x and y, or -1 where the cell is blank."""
    step, strongest, best_x, best_y = (side + _SAMPLES - 1) // _SAMPLES, float(_MIN_GRADIENT**2.0), int(-1), int(-1)
    for y in range(cell[1], cell[3], step):
        for x in range(cell[0], cell[2], step):
            across, down = (
                pixel(image, y, x + 1) - pixel(image, y, x - 1),
                pixel(image, y + 1, x) - pixel(image, y - 1, x),
            )
            strength = across * across + _LEVEL_EDGE_WORTH * down * down
            best_x, best_y = wp.where(strength > strongest, x, best_x), wp.where(strength > strongest, y, best_y)
            strongest = wp.max(strength, strongest)
    return best_x, best_y


@wp.func
def _well_inside(labels: wp.array2d[int], camera: Pinhole, label: int, x: float, y: float, margin: float) -> bool:
    return (
        owner(nearest(labels, camera, x - margin, y)) == label
        and owner(nearest(labels, camera, x + margin, y)) == label
        and owner(nearest(labels, camera, x, y - margin)) == label
        and owner(nearest(labels, camera, x, y + margin)) == label
    )


@wp.func
def _point_at(
    camera: Pinhole, left: Strips, right: Strips, known: wp.array2d[float], bias: Vec6, x: int, y: int
) -> Point:
    """Without its brightness. Its disparity is 0 or NaN where the right image does not bear one out."""
    point = Point()
    point.x = float(x)
    point.y = float(y)
    point.bias = bias_at(bias, camera, point.x, point.y)
    matched, slack = at_pixel(known, camera, point.x, point.y) - point.bias, float(_BORDER + 3)
    if point.x - matched > slack and point.x - matched < camera.width - slack:
        refined, drop = _refined(left, right, x, y, matched)
        point.disparity = refined + point.bias
        point.drop = drop
        point.bias_slope = bias_at(bias, camera, point.x + 1.0, point.y) - point.bias
        point.position = unproject(camera, point.x, point.y, camera.focal_baseline / point.disparity)
    return point


@wp.func
def _refined(left: Strips, right: Strips, x: int, y: int, start: float) -> tuple[float, float]:
    """The disparity that fits a 5x5 patch, or NaN if none does; and the patch's vertical offset."""
    disparity, drop, fits = float(start), float(0.0), bool(False)
    for _ in range(2):
        whole = wp.floor(disparity)
        xx, yy, xe, ye, errors, energies = Vec8(), Vec8(), Vec8(), Vec8(), Vec8(), Vec8()
        for row in range(y - 2, y + 3):
            own, column = strip(left, row, x - 2), x - 2 - int(whole)
            difference = wp.lerp(strip(right, row, column), strip(right, row, column - 1), disparity - whole) - own
            across = 0.5 * (strip(left, row, x - 1) - strip(left, row, x - 3))
            down = 0.5 * (strip(left, row + 1, x - 2) - strip(left, row - 1, x - 2))
            xx += wp.cw_mul(across, across)
            yy += wp.cw_mul(down, down)
            xe += wp.cw_mul(across, difference)
            ye += wp.cw_mul(down, difference)
            errors += wp.cw_mul(difference, difference)
            energies += wp.cw_mul(own, own)
        upright, level, error = wp.dot(xx, _PATCH), wp.dot(yy, _PATCH), wp.dot(errors, _PATCH)
        # The network's value counts as much as a patch with the edges of noise.
        prior = 0.5 * error + 5.0
        step = (wp.dot(xe, _PATCH) - prior * (disparity - start)) / (upright + prior)
        disparity += wp.clamp(step, -0.8, 0.8)
        fits = error < wp.dot(energies, _PATCH) + 0.25 * level
        drop = wp.where(level > upright, -wp.dot(ye, _PATCH) / level, wp.nan)
        if wp.abs(step) < 0.15:
            break
    return wp.where(fits, disparity, wp.nan), drop
