"""Motion that a still world does not explain: the walk is sure, differs from the rigid flow, and fits better."""

import warp as wp

from ...engines.device import Step
from ...kernels import kernel
from ..geometry.algebra import Pinhole, project, unproject, xy
from ..geometry.detail import Detail, sample
from ..geometry.sampling import at_pixel, cell_size, nearest
from ..scene.buffers import SceneBuffers
from ..scene.state import LOST, Scene

_MIN_CONFIDENCE = 0.4
_MIN_GAIN = 0.12  # on average around a cell
_SLACK_OF_WIDTH, _SLACK_OF_FLOW, _SLACK_OF_DISPARITY = 1 / 1200, 0.05, 0.5  # by which a rigid flow may be off
_PATCH_PITCH = 1.5  # coarse pixels between a patch's nine samples
_NOISE = 6.0  # the summed error of two patches that both fit


def unexplained_steps(buffers: SceneBuffers, unexplained: wp.array) -> list[Step]:
    """Sets `unexplained` to 1 or 0 in each cell at stride 8."""
    blocks, gains = buffers.device.blocks, buffers.device.zeros(buffers.grid)
    maps = buffers.depth.known, buffers.flow, buffers.flow_confidence
    return [
        blocks(
            _gains, len(gains), buffers.camera, buffers.scene.array, buffers.detail, buffers.slots.array, *maps, gains
        ),
        blocks(_decide, len(gains), gains, unexplained),
    ]


@kernel
def _gains(
    camera: Pinhole,
    scene: wp.array[Scene],
    detail: Detail,
    slots: wp.array[int],
    known: wp.array2d[float],
    flow: wp.array2d[wp.vec2],
    confidence: wp.array2d[float],
    gains: wp.array2d[float],
) -> None:
    """From -1 to 1: how much better the walk's flow fits each cell than a still world's. 0 where they agree."""
    row, lane = wp.tid()
    size, motion = cell_size(gains, camera), scene[0].previous_from_current
    possible = scene[0].walked == 1 and scene[0].ego_source != LOST
    for column in range(lane, gains.shape[1], wp.block_dim()):
        here = wp.cw_mul(wp.vec2(float(column) + 0.5, float(row) + 0.5), size) - wp.vec2(0.5)
        disparity = nearest(known, camera, here[0], here[1])
        gains[row, column] = 0.0
        if not (possible and confidence[row, column] > _MIN_CONFIDENCE and disparity > 0.0):
            continue
        point = unproject(camera, here[0], here[1], camera.focal_baseline / disparity)
        still, walked = (
            xy(project(camera, wp.transform_point(motion, point))),
            here + at_pixel(flow, camera, here[0], here[1]),
        )
        slack = _SLACK_OF_WIDTH * camera.width + wp.length(still - here) * (
            _SLACK_OF_FLOW + _SLACK_OF_DISPARITY / disparity
        )
        if (
            wp.length(walked - still) < slack
            or wp.min(still) < 0.0
            or still[0] > camera.width
            or still[1] > camera.height
        ):
            continue
        now, before, errors, n = detail.coarse[slots[0], 0], detail.coarse[slots[1], 0], wp.vec2(), int(0)
        while n < 9:
            x, y = float(n % 3 - 1) * _PATCH_PITCH, float(n // 3 - 1) * _PATCH_PITCH
            moved = sample(before, 0.5 * walked[0] + x, 0.5 * walked[1] + y)
            rested = sample(before, 0.5 * still[0] + x, 0.5 * still[1] + y)
            errors += wp.abs(wp.vec2(moved, rested) - wp.vec2(sample(now, 0.5 * here[0] + x, 0.5 * here[1] + y)))
            n += 1
        gains[row, column] = (errors[1] - errors[0]) / (errors[1] + errors[0] + _NOISE)


@kernel
def _decide(gains: wp.array2d[float], unexplained: wp.array2d[int]) -> None:
    y, lane = wp.tid()
    for x in range(lane, gains.shape[1], wp.block_dim()):
        total = float(0.0)
        if gains[y, x] != 0.0:
            for row in range(y - 1, y + 2):
                for column in range(x - 1, x + 2):
                    total += gains[wp.clamp(row, 0, gains.shape[0] - 1), wp.clamp(column, 0, gains.shape[1] - 1)]
        unexplained[y, x] = int(total > 9.0 * _MIN_GAIN)
