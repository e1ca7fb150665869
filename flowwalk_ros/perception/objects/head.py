"""Runs the object network on batches of boxes, and keeps each track's mask until it is looked at again."""

import warp as wp

from ...engines.device import Work
from ...engines.models import CROP_SIDE
from ...kernels import block_sum, kernel, reshaped
from ..geometry.algebra import Pinhole, xyz
from ..scene.buffers import SceneBuffers
from ..scene.state import LOST, Frame, Scene
from .records import CHOICE, COUNT, DONE, DUE, MOST_TARGETS, Target

_SURE = 1e-6  # the weight of a cell outside the mask


class Head:
    def __init__(self, buffers: SceneBuffers, targets: wp.array, choice: wp.array, tracks: int):
        self._buffers, self._targets, device = buffers, targets, buffers.device
        self._choice, self._batch = choice, device.zeros(buffers.networks.batch, int)
        self.logits = device.empty((tracks, CROP_SIDE, CROP_SIDE))  # by the track's row
        self.velocities = device.zeros(MOST_TARGETS, wp.vec3)  # a first guess, for each inspected target
        self.moving = device.zeros(MOST_TARGETS)  # the share of its mask that moves; NaN while that cannot be seen

    def work(self) -> Work:
        """One batch."""
        buffers, tensors = self._buffers, self._buffers.networks.buffers
        size, frame = wp.vec2(*buffers.networks.size), buffers.frame.array
        inputs = (
            reshaped(tensors[name], shape, dtype)
            for name, shape, dtype in (
                ("boxes", (buffers.networks.batch,), wp.vec4),
                ("intrinsics", (5,), float),
                ("motion", (1,), wp.mat44),
                ("available", (1,), wp.vec3),
            )
        )
        chosen, answers = (self._targets, self._batch), (tensors[name] for name in ("mask", "moving", "object_flow"))
        kept = self.logits, self.velocities, self.moving
        return [
            buffers.device.threads(_ask, 1, buffers.camera, size, buffers.scene.array, self._choice, *chosen, *inputs),
            *buffers.networks.inspecting(),
            buffers.device.blocks(_keep, buffers.networks.batch, frame, buffers.scene.array, *chosen, *answers, *kept),
        ]


@wp.func
def _has_motion(scene: Scene) -> bool:
    return scene.walked == 1 and scene.ego_source != LOST


@kernel
def _ask(
    camera: Pinhole,
    working_size: wp.vec2,
    scene: wp.array[Scene],
    choice: wp.array[int],
    targets: wp.array[Target],
    batch: wp.array[int],
    boxes: wp.array[wp.vec4],
    intrinsics: wp.array[float],
    motion: wp.array[wp.mat44],
    available: wp.array[wp.vec3],
) -> None:
    """Fills the network's inputs, which are in its own pixels, with the next targets that are due."""
    x, y = working_size[0] / camera.width, working_size[1] / camera.height
    for n in range(batch.shape[0]):
        batch[n] = -1
        boxes[n] = wp.vec4(0.0, 0.0, 1.0, 1.0) * float(CROP_SIDE)
        if choice[DONE] + n < choice[DUE]:
            number = choice[CHOICE + choice[COUNT] + choice[DONE] + n]
            batch[n] = number
            boxes[n] = wp.cw_mul(targets[number].box, wp.vec4(x, y, x, y))
    choice[DONE] = choice[DONE] + batch.shape[0]
    has_depth, has_motion = wp.isfinite(camera.focal_baseline), _has_motion(scene[0])
    intrinsics[0] = camera.fx * x
    intrinsics[1] = camera.fy * y
    intrinsics[2] = (camera.cx + 0.5) * x - 0.5
    intrinsics[3] = (camera.cy + 0.5) * y - 0.5
    intrinsics[4] = wp.where(has_depth, camera.focal_baseline * x, 1.0)
    motion[0] = wp.where(has_motion, scene[0].previous_from_current, wp.identity(4, dtype=float))
    available[0] = wp.vec3(float(has_depth), float(scene[0].walked), float(has_motion))


@kernel
def _keep(
    frame: wp.array[Frame],
    scene: wp.array[Scene],
    targets: wp.array[Target],
    batch: wp.array[int],
    masks: wp.array4d[float],
    moving_masks: wp.array4d[float],
    flows: wp.array4d[float],
    logits: wp.array3d[float],
    velocities: wp.array[wp.vec3],
    moving: wp.array[float],
) -> None:
    """Keeps each mask, and the means under it of the 3D flow and of Cao's moving mask."""
    n, lane = wp.tid()
    number = batch[n]
    if number < 0:
        return
    kept = logits[targets[number].row]
    total, moves = wp.vec4(), float(0.0)
    for cell in range(lane, CROP_SIDE * CROP_SIDE, wp.block_dim()):
        y, x = cell // CROP_SIDE, cell % CROP_SIDE
        kept[y, x] = masks[n, 0, y, x]
        flow = wp.vec4(flows[n, 0, y, x], flows[n, 1, y, x], flows[n, 2, y, x], 1.0)
        weight = wp.max(masks[n, 0, y, x], _SURE)
        total += flow * weight
        moves += wp.where(moving_masks[n, 0, y, x] > 0.0, weight, 0.0)
    total, moves = block_sum(total), block_sum(moves)
    if lane == 0:
        velocities[number] = xyz(total) / (-total[3] * wp.max(frame[0].interval, 1.0e-6))
        moving[number] = wp.where(_has_motion(scene[0]), moves / total[3], wp.nan)
