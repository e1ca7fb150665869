"""The rig's remaining error in disparity, as a smooth function of the place in the image."""

import warp as wp

from .algebra import Pinhole, Vec6


@wp.func
def bias_basis(camera: Pinhole, x: float, y: float) -> Vec6:
    """The shapes that the bias's coefficients weigh. Their sum is added to a disparity measured at this pixel."""
    u, v = 2.0 * x / camera.width - 1.0, 2.0 * y / camera.height - 1.0
    return Vec6(1.0, u, u * u, u * u * u, v, u * v)


@wp.func
def bias_at(coefficients: Vec6, camera: Pinhole, x: float, y: float) -> float:
    return wp.dot(coefficients, bias_basis(camera, x, y))
