"""A second measure of a person's velocity: how far the middle of its points has travelled.

The alignment reads speed along the line of sight partly from how the image grows, which swinging arms falsify by metres
per second. It may also follow an arm. A person is thin, so its points lie at much the same range whichever are chosen.
"""

import warp as wp

from ...kernels import block_sum
from ..geometry.algebra import Pinhole, isotropic
from ..geometry.points import Point
from .noise import SIGNIFICANT, lag_covariance
from .records import Motion, Target

LONGEST_RANGING = 0.4  # seconds for which one range serves as the reference, which is most of a stride
_THICKNESS = 0.25  # metres. A point much farther than this from the rest lies on something else
_CHOICE_ERROR, _DISPARITY_ERROR = 0.04, 0.08  # of one range: metres by the choice of points, and pixels
_OUTLINE_ERROR = 0.1  # metres across the view, where limbs and whatever hides a part move the middle
_SPEEDS = 2.5  # m/s: the spread among people, riders included
_UNSEEN = 100.0  # as a variance


@wp.func
def _range_error(camera: Pinhole, depth: float) -> float:
    return wp.length(wp.vec2(_CHOICE_ERROR, _DISPARITY_ERROR * depth * depth / camera.focal_baseline))


@wp.func
def surface_of(camera: Pinhole, points: wp.array[Point], count: int, mean: wp.vec3, lane: int) -> wp.vec3:
    """The mean of the points, without the strays."""
    middle, slack = wp.vec3(mean), _THICKNESS + _range_error(camera, mean[2])
    for _ in range(3):
        total = wp.vec4()
        for n in range(lane, count, wp.block_dim()):
            place = points[n].position
            off = (place[2] - middle[2]) / slack
            total += wp.vec4(place[0], place[1], place[2], 1.0) / wp.pow(1.0 + off * off, 2.0)
        total = block_sum(total)
        middle = wp.vec3(total[0], total[1], total[2]) / total[3]
    return middle


@wp.func
def with_ranging(
    camera: Pinhole, target: Target, motion: Motion, down: wp.vec3, interval: float, doubt: float
) -> Motion:
    """The fitted `motion`, with the surface's travel weighed in. `doubt` is that the fit is wrong."""
    span, sight = target.since_ranged, wp.normalize(motion.surface)
    along = _range_error(camera, motion.surface[2])
    error = isotropic(_OUTLINE_ERROR**2.0) + wp.outer(sight, sight) * (along * along - _OUTLINE_ERROR**2.0)
    # The next frames use the same reference, so this one counts for less.
    noise = error * ((1.0 + span / interval) / (span * span)) + lag_covariance(span, interval)
    noise += wp.outer(down, down) * _UNSEEN  # the middle's height depends on where the texture is
    travel = (motion.surface - target.surface) / span
    surprise = travel - motion.velocity - down * wp.dot(down, travel - motion.velocity)
    covariance = motion.covariance + wp.outer(surprise, surprise) * doubt
    weights = wp.inverse(covariance + noise)
    unlikely = wp.dot(travel, wp.inverse(noise + isotropic(_SPEEDS * _SPEEDS)) * travel)
    if wp.max(unlikely, wp.dot(surprise, weights * surprise)) > SIGNIFICANT:
        return motion  # the mask has more likely slipped onto something else
    gain = covariance * weights
    both = Motion()
    both = motion
    both.velocity = motion.velocity + gain * surprise
    both.covariance = covariance - gain * covariance
    return both
