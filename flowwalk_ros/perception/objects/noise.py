"""How far a fitted motion can be trusted: its own curvature, and the errors that no residual shows."""

import warp as wp

from ..geometry.algebra import Pinhole, block_of, inverse6, isotropic, shift_of, translation_of, turn_of
from ..geometry.alignment import Fit
from ..scene.state import Past
from .cuboid import DISPARITY_ERROR

_ACCELERATION = 1.5  # m/s² that a longer span would lag by
SIGNIFICANT = 11.3  # chi-square with three degrees of freedom, at 99 %
GAIT = 0.3  # m/s by which a walker's arms and sway falsify one measurement
_DISPARITY_CHANGE_ERROR, _SHIFT_ERROR = 0.035, 0.08  # pixels, from one frame to another
_SCALE_ERROR = 0.015
_GOOD_FITTING = 0.8  # the share of points that fit a motion which is right
_YAW_RATE_ERROR = 0.03  # rad/s
YAW_UNSEEN = 1e4  # the variance of a yaw rate that the images do not show


@wp.func
def wanted_span(camera: Pinhole, depth: float) -> float:
    """Seconds. Depth noise calls for a long span, and acceleration for a short one."""
    return wp.sqrt(4.0 * _DISPARITY_CHANGE_ERROR * depth * depth / camera.focal_baseline / _ACCELERATION)


@wp.func
def lag_covariance(span: float, interval: float) -> wp.mat33:
    """Of a velocity that is the mean over `span`, and not over the last `interval`."""
    lag = 0.5 * _ACCELERATION * (span - interval)
    return isotropic(lag * lag)


@wp.func
def displacement_covariance(camera: Pinhole, fit: Fit, pivot: wp.vec3, past: Past) -> wp.mat33:
    """The fit's own, that of the camera's motion, and what an error in depth does."""
    depth, ego = pivot[2], past.covariance
    sideways = wp.pow(_SHIFT_ERROR * depth / camera.fx, 2.0) + 0.5 * (ego[3, 3] + ego[4, 4]) * depth * depth
    along = pivot * (_DISPARITY_CHANGE_ERROR * depth / camera.focal_baseline)
    relative = shift_of(fit.twist) + translation_of(past.past_from_current)
    scale = wp.pow(DISPARITY_ERROR * depth / camera.focal_baseline, 2.0) + _SCALE_ERROR * _SCALE_ERROR
    systematic = isotropic(sideways) + wp.outer(along, along) + scale * wp.outer(relative, relative)
    # A poor fit is often a wrong one, which its own curvature does not show.
    own = block_of(inverse6(fit.information), 0) * wp.pow(_GOOD_FITTING / fit.fitting, 4.0)
    return own + block_of(ego, 0) + systematic


@wp.func
def yaw_measurement(fit: Fit, down: wp.vec3, span: float, prior: float, turns: bool) -> tuple[float, float]:
    """The yaw rate and its variance. The track has a prior of its own, so the fit's is taken out again."""
    information = span * span / wp.dot(down, block_of(inverse6(fit.information), 3) * down)
    alone = information - 1.0 / (prior * prior)
    if turns and alone > 1.0:
        rate = wp.dot(turn_of(fit.twist), down) / span * information / alone
        return rate, 2.0 / alone + _YAW_RATE_ERROR * _YAW_RATE_ERROR
    return 0.0, YAW_UNSEEN
