"""Rigid motions, the pinhole camera and small linear systems, inside kernels.

A twist is a shift in metres and then a rotation vector in radians. Axes are optical: x right, y down, z forward.
"""

from typing import Any

import warp as wp

from ...kernels import Record
from ..camera import Camera

Vec6: Any = wp.types.vector(6, wp.float32)
Mat66: Any = wp.types.matrix((6, 6), wp.float32)
Vec8: Any = wp.types.vector(8, wp.float32)
Mat88: Any = wp.types.matrix((8, 8), wp.float32)
NEAREST = 0.05  # metres: points are held in front of the camera, so that a projection never divides by zero


@wp.struct
class Pinhole(Record):
    """A `Camera`, as kernels take it."""

    fx: float
    fy: float
    cx: float
    cy: float
    focal_baseline: float  # NaN for a single camera
    width: float
    height: float


def pinhole(camera: Camera) -> Any:
    lens = Pinhole()
    lens.fx, lens.fy, lens.cx, lens.cy, lens.focal_baseline = camera.intrinsics
    lens.width, lens.height = float(camera.width), float(camera.height)
    return lens


@wp.func
def xy(vector: Any) -> wp.vec2:
    return wp.vec2(vector[0], vector[1])


@wp.func
def zw(vector: wp.vec4) -> wp.vec2:
    return wp.vec2(vector[2], vector[3])


@wp.func
def xyz(vector: wp.vec4) -> wp.vec3:
    return wp.vec3(vector[0], vector[1], vector[2])


@wp.func
def unproject(camera: Pinhole, x: float, y: float, depth: float) -> wp.vec3:
    return wp.vec3((x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy, 1.0) * depth


@wp.func
def project(camera: Pinhole, point: wp.vec3) -> wp.vec3:
    """The point's x, y and disparity."""
    inverse = 1.0 / wp.max(point[2], NEAREST)
    x, y = point[0] * inverse * camera.fx + camera.cx, point[1] * inverse * camera.fy + camera.cy
    return wp.vec3(x, y, camera.focal_baseline * inverse)


@wp.func
def twist_of(shift: wp.vec3, turn: wp.vec3) -> Vec6:
    return Vec6(shift[0], shift[1], shift[2], turn[0], turn[1], turn[2])


@wp.func
def shift_of(twist: Vec6) -> wp.vec3:
    return wp.vec3(twist[0], twist[1], twist[2])


@wp.func
def turn_of(twist: Vec6) -> wp.vec3:
    return wp.vec3(twist[3], twist[4], twist[5])


@wp.func
def block_of(matrix: Any, corner: int) -> wp.mat33:
    """The 3x3 block on the diagonal that begins at row `corner`. At 0, that is a transform's rotation."""
    block = wp.mat33()
    for i in range(3):
        for j in range(3):
            block[i, j] = matrix[corner + i, corner + j]
    return block


@wp.func
def with_blocks(shift: wp.mat33, turn: wp.mat33) -> Mat66:
    matrix = Mat66()
    for i in range(3):
        for j in range(3):
            matrix[i, j] = shift[i, j]
            matrix[3 + i, 3 + j] = turn[i, j]
    return matrix


@wp.func
def isotropic(variance: float) -> wp.mat33:
    return wp.diag(wp.vec3(variance))


@wp.func
def translation_of(motion: wp.mat44) -> wp.vec3:
    return wp.vec3(motion[0, 3], motion[1, 3], motion[2, 3])


@wp.func
def rigid(rotation: wp.mat33, translation: wp.vec3) -> wp.mat44:
    motion = wp.identity(4, dtype=float)
    for i in range(3):
        motion[i, 3] = translation[i]
        for j in range(3):
            motion[i, j] = rotation[i, j]
    return motion


@wp.func
def twist_matrix(twist: Vec6, pivot: wp.vec3) -> wp.mat44:
    """The motion that turns about `pivot`, and then shifts."""
    turn = turn_of(twist)
    rotation = wp.quat_to_matrix(wp.quat_from_axis_angle(wp.normalize(turn), wp.length(turn)))
    return rigid(rotation, pivot - rotation * pivot + shift_of(twist))


@wp.func
def inverse6(matrix: Mat66) -> Mat66:
    """Of a positive definite matrix, which Gauss-Jordan elimination takes without pivoting."""
    left = matrix
    right = wp.identity(6, dtype=float)
    i = int(0)
    while i < 6:
        row, inverse_row = left[i] / left[i, i], right[i] / left[i, i]
        for j in range(6):
            right[j] = wp.where(j == i, inverse_row, right[j] - left[j, i] * inverse_row)
            left[j] = wp.where(j == i, row, left[j] - left[j, i] * row)
        i += 1
    return right


@wp.func
def term(slope: wp.vec3, arm: wp.vec3, residual: float) -> Vec8:
    """A residual that changes by `slope` per metre that a point at `arm` from the pivot moves.

    It holds the residual's change with the twist's six numbers, then the residual, then its change with the point's
    scale. The weighted sum of its outer products holds the normal equations.
    """
    turn = wp.cross(arm, slope)
    return Vec8(slope[0], slope[1], slope[2], turn[0], turn[1], turn[2], residual, wp.dot(slope, arm))


@wp.func
def normal_equations(products: Mat88) -> tuple[Mat66, Vec6]:
    """The twist's information matrix and the cost's gradient, from the summed products of each `term`."""
    information, gradient = Mat66(), Vec6()
    for i in range(6):
        gradient[i] = products[i, 6]
        for j in range(6):
            information[i, j] = products[i, j]
    return information, gradient
