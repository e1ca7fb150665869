"""What is asked of an object in one frame, and what is found. Vectors are in the current camera's axes."""

import warp as wp

from ...kernels import Record

MOST_TARGETS = 512  # the highest `max_objects`
MIN_POINTS = 8
# The host's choice for a frame: the numbers of targets, of those to inspect and of those inspected so far; then, from
# CHOICE on, each target's row in the table of tracks; and then the targets to inspect.
COUNT, DUE, DONE, CHOICE = range(4)


@wp.struct
class Target(Record):
    """A box to measure, with what its track expects of it."""

    row: int  # of the track, under which its mask is kept
    kind: int
    box: wp.vec4  # inside the image
    confirmed: int  # it got a new box in this frame
    inspected: int  # the object network looks at it in this frame
    in_view: float  # seconds
    depth: float  # of its centre; 0 if it has not been located
    facing: wp.vec3  # zero likewise
    has_velocity: int
    velocity: wp.vec3
    yaw_rate: float
    moving: int
    surface: wp.vec3  # where a person's points were, `since_ranged` seconds ago
    since_ranged: float  # not above 0 if they never were


@wp.struct
class Shape(Record):
    """Where a mask's crop goes in the image."""

    row: int
    box: wp.vec4
    rank: float  # is added to its logits where masks overlap
    depth: float  # the mean under it


@wp.struct
class Box3(Record):
    centre: wp.vec3
    size: wp.vec3  # length, width, height; zero where the object was not located
    orientation: wp.mat33  # its forward, left and up directions as columns


@wp.struct
class Motion(Record):
    """How an object's visible side moves over the ground.

    A turning vehicle's centre moves differently: by `yaw_rate` times `sweep` less.
    """

    measured: int
    velocity: wp.vec3
    covariance: wp.mat33
    yaw_rate: float  # radians per second, to the left
    yaw_variance: float  # large where the images do not show it
    sweep: wp.vec3
    aligned: int  # an alignment held. A person can be `measured` without one, and then lacks the next field
    previous_from_current: wp.mat44  # carries its points to the previous frame, the camera's motion included
    surface: wp.vec3  # the middle of a person's points, whether or not it was `measured`; else zero
    advantage: float  # how much better than standing still this explains the images, from 0 to 1
