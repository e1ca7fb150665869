"""Learns the rig's remaining error in disparity while it drives.

Half a pixel of disparity is 5 % of the depth at 40 m, enough to make a parked car seem to move at 1 m/s as the camera
passes. The still world shows that error: its parallax over time says how far away it really is. The error is a smooth
function of the place in the image, and is estimated over many frames.
"""

from typing import Any

import warp as wp

from ...engines.device import Step
from ...kernels import block_sum, kernel
from ..geometry.algebra import Mat66, Mat88, Pinhole, Vec6, Vec8, inverse6, normal_equations, translation_of
from ..geometry.alignment import COARSE, residual_term
from ..geometry.detail import Detail
from ..geometry.disparity_bias import bias_basis
from ..geometry.points import Point
from .buffers import SceneBuffers
from .state import LOST, Frame, Scene
from .still_points import MIN_POINTS, StillPoints

_SPREAD = wp.constant(Vec6(0.4, 0.4, 0.9, 0.3, 0.15, 0.2))  # of each coefficient, in pixels
_WIDTH = 1242.0  # of an image for which those hold
_MEMORY = 15.0  # seconds
_INDEPENDENT = 1500.0  # the most points a second that count as independent


class SelfCalibration:
    def __init__(self, buffers: SceneBuffers):
        self._buffers, zeros = buffers, buffers.device.zeros
        self._estimate, self._information, self._evidence = zeros(1, Vec6), zeros(1, Mat66), zeros(1, Vec6)

    def forget(self) -> None:
        for array in (self._estimate, self._information, self._evidence):
            array.zero_()

    def applying(self) -> Step:
        """The estimate takes effect between frames, so that all points of one frame have the same bias."""
        return self._buffers.device.copying(self._buffers.bias, self._estimate)

    def learning(self, still: StillPoints) -> Step:
        buffers = self._buffers
        given: tuple[Any, ...] = buffers.frame.array, buffers.scene.array, buffers.detail, buffers.slots.array
        state = self._information, self._evidence, self._estimate
        return buffers.device.blocks(_learn, 1, buffers.camera, *given, still.points, still.count, *state)


@kernel
def _learn(
    camera: Pinhole,
    frame: wp.array[Frame],
    scene: wp.array[Scene],
    detail: Detail,
    slots: wp.array[int],
    points: wp.array2d[Point],
    count: wp.array[int],
    information: wp.array[Mat66],
    evidence: wp.array[Vec6],
    estimate: wp.array[Vec6],
) -> None:
    """From what the camera's motion leaves unexplained in the left eye.

    That is taken at half size, where a miss of a few pixels still shows its direction.
    """
    _block, lane = wp.tid()
    if scene[0].ego_source == LOST or frame[0].self_calibrate == 0 or count[0] < MIN_POINTS:
        return
    motion, image, still = scene[0].previous_from_current, detail.coarse[slots[1], 0], wp.identity(4, dtype=float)
    of_motion, mixed, of_bias = Mat88(), Mat88(), Mat88()
    for n in range(lane, count[0], wp.block_dim()):
        point = points[0, n]
        moved = wp.transform_point(motion, point.position)
        row, weight, _kept = residual_term(camera, image, COARSE, 0, point, moved, translation_of(motion), still)
        shapes = bias_basis(camera, point.x, point.y) * (-row[7] / point.disparity)
        other = Vec8(shapes[0], shapes[1], shapes[2], shapes[3], shapes[4], shapes[5], row[6], 0.0)
        of_motion += wp.outer(row * weight, row)
        mixed += wp.outer(other * weight, row)
        of_bias += wp.outer(other * weight, other)
    worth = wp.min(_INDEPENDENT * frame[0].interval / float(count[0]), 1.0)
    motion_information, motion_gradient = normal_equations(block_sum(of_motion) * worth)
    shared, _gradient = normal_equations(block_sum(mixed) * worth)
    own, gradient = normal_equations(block_sum(of_bias) * worth)
    if lane == 0:
        # The motion was fitted to the same points, so only what it cannot explain is evidence.
        explained = shared * inverse6(motion_information + wp.identity(6, dtype=float))
        gained, kept = own - explained * wp.transpose(shared), wp.exp(-frame[0].interval / _MEMORY)
        information[0] = kept * information[0] + gained
        evidence[0] = kept * evidence[0] + gained * estimate[0] - (gradient - explained * motion_gradient)
        spread = _SPREAD * (camera.width / _WIDTH)
        prior = wp.diag(wp.cw_div(Vec6(1.0), wp.cw_mul(spread, spread)))
        estimate[0] = inverse6(information[0] + prior) * evidence[0]
