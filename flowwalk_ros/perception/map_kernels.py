"""The kernels that make full-size maps from the small ones of a step."""

import warp as wp

from ..kernels import BAND, RAMP, RUN, Run, kernel
from .geometry.algebra import Pinhole, block_of, translation_of, unproject
from .geometry.points import owner
from .geometry.rows import Rows, row_of
from .geometry.sampling import cell_size, cells_of, nearest, straddle
from .objects.cuboid import DISPARITY_ERROR
from .scene.state import Scene
from .tracking.records import BY_THE_WALK, WITH_THE_WORLD, Report

_LEAST_DEPTH_RATIO = 0.02  # of a point's previous depth to its present one, so that no flow is infinite


@kernel
def stretch_rows(rows: Rows, coarse: wp.array3d[float], wide: wp.array2d[float]) -> None:
    block, lane = wp.tid()
    band = row_of(rows, block)
    if band < 0:
        return
    channels, top = coarse.shape[2], wp.min(band * BAND, coarse.shape[0] - BAND)
    scale = float(coarse.shape[1] * channels) / float(wide.shape[1])
    for channel in range(channels):
        for x in range(lane, wide.shape[1] // channels, wp.block_dim()):
            column, share = straddle((float(x) + 0.5) * scale - 0.5, coarse.shape[1])
            for y in range(BAND):
                left = coarse[top + y, column, channel]
                wide[top + y, x * channels + channel] = left + (coarse[top + y, column + 1, channel] - left) * share


@kernel
def stretch_columns(rows: Rows, wide: wp.array2d[Run], gain: float, full: wp.array2d[Run]) -> None:
    block, lane = wp.tid()
    y = row_of(rows, block)
    if y < 0:
        return
    row, share = straddle((float(y) + 0.5) * float(wide.shape[0]) / float(full.shape[0]) - 0.5, wide.shape[0])
    for start in range(lane * RUN, full.shape[1] + RUN - 1, wp.block_dim() * RUN):
        x = wp.min(start, full.shape[1] - 1)
        full[y, x] = wp.lerp(wide[row, x], wide[row + 1, x], share) * gain


@kernel
def divide(numerator: float, values: wp.array[float], quotients: wp.array[float]) -> None:
    n = wp.tid()
    quotients[n] = numerator / values[n]


@kernel
def depth_errors(focal_baseline: float, disparities: wp.array[float], errors: wp.array[float]) -> None:
    """Turns the network's `errors` of disparity into those of depth. The rig's own error, which it cannot see, adds."""
    n = wp.tid()
    errors[n] = wp.length(wp.vec2(errors[n], DISPARITY_ERROR)) * focal_baseline / (disparities[n] * disparities[n])


@kernel
def name_pixels(
    rows: Rows, camera: Pinhole, reports: wp.array[Report], claims: wp.array2d[int], ids: wp.array2d[wp.uint16]
) -> None:
    block, lane = wp.tid()
    n = row_of(rows, block)
    if n < 0:
        return
    cells, number = cells_of(reports[n].box, claims, camera), wp.uint16(reports[n].id)
    for y in range(cells[1], cells[3]):
        for x in range(cells[0] + lane, cells[2], wp.block_dim()):
            if owner(claims[y, x]) == n + 1:
                ids[y, x] = number


@wp.func
def _rigid_flow(camera: Pinhole, motion: wp.mat44, x: int, y: int, disparity: Run) -> tuple[Run, Run, Run]:
    """For a run of pixels: how far each has moved across and down, and the disparity that it had."""
    rotation, shift = block_of(motion, 0), translation_of(motion) / camera.focal_baseline
    first, step = rotation * unproject(camera, float(x), float(y), 1.0), wp.transpose(rotation)[0] / camera.fx
    ratio = wp.max(Run(first[2]) + RAMP * step[2] + disparity * shift[2], Run(_LEAST_DEPTH_RATIO))
    inverse = wp.cw_div(Run(1.0), ratio)
    across = wp.cw_mul(Run(first[0]) + RAMP * step[0] + disparity * shift[0], inverse) * camera.fx
    down = wp.cw_mul(Run(first[1]) + RAMP * step[1] + disparity * shift[1], inverse) * camera.fy
    return RAMP + Run(float(x) - camera.cx) - across, Run(float(y) - camera.cy) - down, wp.cw_mul(disparity, inverse)


@kernel
def still_flow(
    rows: Rows,
    camera: Pinhole,
    scene: wp.array[Scene],
    disparity: wp.array2d[Run],
    earlier: wp.array2d[Run],
    flow: wp.array2d[Run],
) -> None:
    block, lane = wp.tid()
    y, motion = row_of(rows, block), scene[0].previous_from_current
    if y < 0:
        return
    for start in range(lane * RUN, disparity.shape[1] + RUN - 1, wp.block_dim() * RUN):
        x = wp.min(start, disparity.shape[1] - 1)
        across, down, before = _rigid_flow(camera, motion, x, y, disparity[y, x])
        first, second = Run(), Run()
        for i in range(RUN // 2):
            first[2 * i] = across[i]
            first[2 * i + 1] = down[i]
            second[2 * i] = across[RUN // 2 + i]
            second[2 * i + 1] = down[RUN // 2 + i]
        flow[y, 2 * x] = first
        flow[y, 2 * x + RUN] = second
        if earlier.shape[0] > 0:
            earlier[y, x] = before


@kernel
def unexplained_flow(
    camera: Pinhole,
    unexplained: wp.array2d[int],
    walk: wp.array2d[wp.vec2],
    claims: wp.array2d[int],
    flow: wp.array2d[wp.vec2],
) -> None:
    """What moves but belongs to no object gets the walk's flow."""
    row, lane = wp.tid()
    size = cell_size(unexplained, camera)
    for column in range(lane, unexplained.shape[1], wp.block_dim()):
        if unexplained[row, column] == 1:
            x0, y0 = float(column) * size[0], float(row) * size[1]
            cells = cells_of(wp.vec4(x0, y0, x0 + size[0], y0 + size[1]), flow, camera)
            for y in range(cells[1], cells[3]):
                for x in range(cells[0], cells[2]):
                    if claims[y, x] == 0:
                        flow[y, x] = -nearest(walk, camera, float(x), float(y))


@kernel
def object_flow(
    rows: Rows,
    camera: Pinhole,
    reports: wp.array[Report],
    disparity: wp.array2d[Run],
    earlier: wp.array2d[Run],
    walk: wp.array2d[wp.vec2],
    claims: wp.array2d[int],
    flow: wp.array2d[wp.vec2],
) -> None:
    block, lane = wp.tid()
    n = row_of(rows, block)
    if n < 0:
        return
    kind, motion, cells = reports[n].flow, reports[n].previous_from_current, cells_of(reports[n].box, claims, camera)
    if reports[n].id == 0 or kind == WITH_THE_WORLD:
        return
    for y in range(cells[1] + lane, cells[3], wp.block_dim()):
        for start in range(cells[0], cells[2], RUN):
            x = wp.min(start, disparity.shape[1] - 1)
            across, down, before = _rigid_flow(camera, motion, x, y, disparity[y, x])
            for i in range(wp.min(cells[2] - x, RUN)):
                if owner(claims[y, x + i]) != n + 1:
                    continue
                if kind == BY_THE_WALK:
                    flow[y, x + i] = -nearest(walk, camera, float(x + i), float(y))
                    continue
                flow[y, x + i] = wp.vec2(across[i], down[i])
                if earlier.shape[0] > 0:
                    earlier[y, x][i] = before[i]


@kernel
def velocities(
    camera: Pinhole,
    disparity: wp.array2d[float],
    unexplained: wp.array2d[int],
    claims: wp.array2d[int],
    reports: wp.array[Report],
    velocity: wp.array2d[wp.vec3],
) -> None:
    y, lane = wp.tid()
    for x in range(lane, velocity.shape[1], wp.block_dim()):
        n, value = owner(claims[y, x]) - 1, wp.vec3(wp.nan)
        if n >= 0:
            if reports[n].tracked.has_velocity == 1:
                value = reports[n].tracked.velocity
        elif disparity[y, x] > 0.0 and nearest(unexplained, camera, float(x), float(y)) == 0:
            value = wp.vec3()
        velocity[y, x] = value
