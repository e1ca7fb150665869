"""An object's 3D box. A camera sees only the near sides, so the far ones come from the class's usual size."""

import warp as wp

from ...kernels import block_argmin, kernel
from ..geometry.algebra import Pinhole
from ..geometry.points import Point
from ..geometry.rows import Rows, row_of
from ..scene.state import Scene
from .classes import UNKNOWN_KIND, usual_size
from .records import MIN_POINTS, Box3, Target

DISPARITY_ERROR = 0.2  # pixels
_POINTS = 48
_ANGLES = 12  # headings that are tried over half a turn
_TURN_COST = 0.05  # for facing across the expected heading, in metres of misfit
_EXCESS_COST = 0.3  # for each metre by which the points spread beyond the usual size
_WORST_GAP = 0.6  # metres between a point and the box's side, beyond which it is a stray
_LARGEST = 1.5  # times the usual size
_SMALLEST_UNKNOWN, _LARGEST_UNKNOWN = 0.3, 20.0  # metres
_DRIVING = 1.0  # m/s, from which an object faces where it goes
_ON_GROUND = 0.9  # metres within which its lowest point means that it stands there
_HIDDEN_ERROR, _HIDDEN_ERROR_SHARE = 0.05, 0.1  # of its centre, for the sides that are not seen


@wp.func
def _span(points: wp.array[Point], count: int, direction: wp.vec3) -> tuple[float, float]:
    """The second lowest and second highest point along `direction`, so that one stray at either end does no harm."""
    lowest, low, highest, high = float(wp.inf), float(wp.inf), float(-wp.inf), float(-wp.inf)
    for n in range(0, count, count // _POINTS + 1):
        value = wp.dot(points[n].position, direction)
        low, high = wp.min(low, wp.max(lowest, value)), wp.max(high, wp.min(highest, value))
        lowest, highest = wp.min(lowest, value), wp.max(highest, value)
    return low, high


@wp.func
def _extent(points: wp.array[Point], count: int, direction: wp.vec3, least: float, most: float) -> wp.vec4:
    """Along `direction`: the box's middle and size, the side that the camera sees or NaN, and the points' excess."""
    low, high = _span(points, count, direction)
    size, excess = wp.clamp(high - low, least, most), wp.max(high - low - least, 0.0)
    if low > 0.0:
        return wp.vec4(low + 0.5 * size, size, low, excess)
    if high < 0.0:
        return wp.vec4(high - 0.5 * size, size, high, excess)
    return wp.vec4(0.5 * (low + high), size, wp.nan, excess)


@wp.func
def _footprint(
    points: wp.array[Point], count: int, axes: wp.mat33, heading: float, least: wp.vec3, most: wp.vec3
) -> tuple[Box3, float]:
    """The box at `heading`, without its height, and how badly the points fit its near sides."""
    forward = wp.sin(heading) * axes[0] + wp.cos(heading) * axes[2]
    left = wp.cross(forward, axes[1])
    along, across = _extent(points, count, forward, least[0], most[0]), _extent(points, count, left, least[1], most[1])
    gaps = wp.vec2()
    for n in range(0, count, count // _POINTS + 1):
        ahead, aside = (
            wp.abs(wp.dot(points[n].position, forward) - along[2]),
            wp.abs(wp.dot(points[n].position, left) - across[2]),
        )
        gap = wp.where(ahead < _WORST_GAP, ahead, _WORST_GAP)
        gaps += wp.vec2(wp.where(aside < gap, aside, gap), 1.0)
    centre, orientation = along[0] * forward + across[0] * left, wp.matrix_from_cols(forward, left, -axes[1])
    return Box3(centre, wp.vec3(along[1], across[1], 0.0), orientation), _EXCESS_COST * (along[3] + across[3]) + gaps[
        0
    ] / gaps[1]


@kernel
def fit_cuboids(
    rows: Rows,
    scene: wp.array[Scene],
    targets: wp.array[Target],
    points: wp.array2d[Point],
    counts: wp.array[int],
    cuboids: wp.array[Box3],
) -> None:
    """A driving object faces where it goes. Another's outline may overrule the heading that it had."""
    block, lane = wp.tid()
    n = row_of(rows, block)
    if n < 0:
        return
    target, count, axes, cuboid = targets[n], counts[n], scene[0].ground_axes, Box3()
    if count >= MIN_POINTS:
        drives = target.moving == 1 and wp.length(target.velocity) > _DRIVING
        hint = axes * wp.where(drives, target.velocity, target.facing)
        expected = wp.where(wp.length_sq(hint) > 0.0, wp.atan2(hint[0], hint[2]), 0.0)
        least, most = usual_size(target.kind), _LARGEST * usual_size(target.kind)
        if target.kind == UNKNOWN_KIND:
            least, most = wp.vec3(_SMALLEST_UNKNOWN), wp.vec3(_LARGEST_UNKNOWN)
        lowest = float(wp.inf)
        for step in range(lane, wp.where(drives, 1, _ANGLES), wp.block_dim()):
            turn = float((step + _ANGLES // 2) % _ANGLES - _ANGLES // 2) * wp.pi / float(_ANGLES)
            tried, cost = _footprint(points[n], count, axes, expected + turn, least, most)
            cost += _TURN_COST * wp.abs(wp.sin(turn))
            if cost < lowest:
                cuboid = tried
                lowest = cost
        if block_argmin(lowest, lane) != lane:
            return
        top, bottom = _span(points[n], count, axes[1])
        floor = scene[0].ground_height
        # Its lowest part is dark, or lost to the road's depth.
        bottom = wp.where(wp.abs(bottom - floor) < _ON_GROUND, floor, bottom + 0.15 * (bottom - top))
        height = wp.clamp(bottom - top + 0.1, 0.8 * least[2], 1.3 * most[2])
        cuboid.centre += (bottom - 0.5 * height) * axes[1]
        cuboid.size = wp.vec3(cuboid.size[0], cuboid.size[1], height)
        cuboids[n] = cuboid
    elif lane == 0:
        cuboids[n] = cuboid


@wp.func
def position_covariance(camera: Pinhole, cuboid: Box3) -> wp.mat33:
    """Depth noise along the ray, and the doubt about an object's hidden side."""
    along = cuboid.centre * (cuboid.centre[2] * DISPARITY_ERROR / camera.focal_baseline)
    hidden = cuboid.orientation * wp.diag(wp.vec3(_HIDDEN_ERROR) + _HIDDEN_ERROR_SHARE * cuboid.size)
    return wp.outer(along, along) + hidden * wp.transpose(hidden)
