"""A Kalman filter on an object's velocity and yaw rate.

The two belong together: a vehicle whose course bends is turning, even where the images of it do not show that, and the
turn says how its centre moves given its visible side.
"""

import warp as wp

from ..geometry.algebra import block_of, isotropic, rigid, xyz
from ..objects.classes import is_vehicle, usual_speed
from ..objects.noise import SIGNIFICANT
from ..objects.records import Motion
from .records import Filter

_ALONG, _ACROSS, _UPWARD = 0.5, 0.12, 0.1  # growth of the velocity's variance per second
_STEERING = 0.12  # the same for the yaw rate
_STEERING_AT_REST = 0.1  # the share of that for a vehicle that stands
_FULLY_STEERED = 2.0  # m/s
_STRAIGHTENING = 3.0  # seconds
_USUAL_YAW_RATE = 0.15


@wp.func
def _joined(velocity: wp.mat33, yaw_rate: float) -> wp.mat44:
    matrix = rigid(velocity, wp.vec3())
    matrix[3, 3] = yaw_rate
    return matrix


@wp.func
def initial(kind: int) -> Filter:
    """For an object of which only the class is known."""
    yaw_variance = wp.where(is_vehicle(kind), _USUAL_YAW_RATE * _USUAL_YAW_RATE, 0.0)
    return Filter(wp.vec4(), _joined(isotropic(usual_speed(kind) * usual_speed(kind)), yaw_variance))


@wp.func
def predicted(before: Filter, current_from_previous: wp.mat33, up: wp.vec3, interval: float, kind: int) -> Filter:
    """`up` is in the previous camera's axes. What is no vehicle changes course without turning."""
    turn, speed = wp.cross(up, xyz(before.state)), wp.length(xyz(before.state))
    vehicle = float(is_vehicle(kind))
    steered = wp.min(speed / _FULLY_STEERED, 1.0) * vehicle
    transition = rigid(isotropic(1.0), turn * interval)
    transition[3, 3] = wp.exp(-interval / _STRAIGHTENING)
    sideways = wp.outer(turn, turn) * (steered / (speed * speed + 1.0e-9))
    noise = isotropic(_ALONG) + (_ACROSS - _ALONG) * sideways + (_UPWARD - _ALONG) * wp.outer(up, up)
    growth = _joined(noise, _STEERING * wp.lerp(_STEERING_AT_REST * vehicle, 1.0, steered)) * interval
    covariance, axes = (
        transition * before.covariance * wp.transpose(transition) + growth,
        _joined(current_from_previous, 1.0),
    )
    return Filter(axes * (transition * before.state), axes * covariance * wp.transpose(axes))


@wp.func
def corrected(before: Filter, motion: Motion, up: wp.vec3, interval: float) -> Filter:
    """The `motion`'s velocity is that of the visible side, half an `interval` ago."""
    observed = rigid(isotropic(1.0), motion.sweep - wp.cross(up, xyz(before.state)) * (0.5 * interval))
    measured = wp.vec4(motion.velocity[0], motion.velocity[1], motion.velocity[2], motion.yaw_rate)
    innovation, noise = measured - observed * before.state, _joined(motion.covariance, motion.yaw_variance)
    covariance = before.covariance
    excess = (
        wp.dot(innovation, wp.inverse(observed * covariance * wp.transpose(observed) + noise) * innovation)
        / SIGNIFICANT
    )
    if excess > 1.0:
        # One of the two is wrong, more likely the vaguer. Widen both, so that the next frame can settle which.
        miss, doubt = xyz(innovation), 1.0 - 1.0 / excess
        own = wp.dot(miss, block_of(covariance, 0) * miss)
        share = own / (own + wp.dot(miss, motion.covariance * miss) + 1.0e-12)
        covariance += _joined(wp.outer(miss, miss), 0.0) * (share * doubt)
        noise += wp.outer(innovation, innovation) * ((1.0 - share) * doubt)
    gain = covariance * wp.transpose(observed) * wp.inverse(observed * covariance * wp.transpose(observed) + noise)
    # Joseph's form, which stays positive in single precision when a vague prior meets an exact measurement.
    kept = wp.identity(4, dtype=float) - gain * observed
    return Filter(
        before.state + gain * innovation, kept * covariance * wp.transpose(kept) + gain * noise * wp.transpose(gain)
    )
