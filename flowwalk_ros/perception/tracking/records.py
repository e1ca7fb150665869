"""A row of the table of tracks, a detector's box, and what is reported of an object.

Vectors are in the current camera's axes, and times are seconds before now. Both then stay small enough for single
precision, however long the drive.
"""

import warp as wp

from ...kernels import Record
from ..objects.records import Box3

ROW_BITS = 10
CAPACITY = 1 << ROW_BITS  # tracks, the hidden ones included
NEVER = -1.0  # as a time
UNDECIDED, STILL, MOVING = -1, 0, 1
UNPLACED, ROUGH, LOCATED = range(3)  # a rough place comes from depth that is not to be trusted; it only moves the box
WITH_THE_WORLD, OWN_MOTION, BY_THE_WALK = range(3)  # how an object's pixels get their flow


@wp.struct
class Filter(Record):
    state: wp.vec4  # velocity over the ground, and yaw rate
    covariance: wp.mat44


@wp.struct
class Track(Record):
    id: int  # 0 in a free row
    kind: int
    label: int  # both as `class_numbers` gives them
    score: float
    box: wp.vec4  # may reach beyond the image
    expected_box: wp.vec4  # by its velocity alone, in case its mask turns out to be another's
    age: float
    unboxed: float  # since it last got a box
    missed: float  # since the detector began to pass it over
    in_view: float  # NEVER while it is hidden
    uninspected: float  # since the object network looked at it
    detected: int  # some box came from the detector
    detection: int  # which of this frame's boxes it got, or -1
    has_appearance: int
    evidence: int  # for an undetected thing: frames seen moving, less those seen still
    moving: int
    moving_mask: float  # the share of its mask that the object network last took to move; NaN before that
    placed: int
    cuboid: Box3
    surface: wp.vec3  # these two as in `Target`
    since_ranged: float
    has_filter: int
    filter: Filter
    unmeasured: float  # since the filter was corrected
    persistent: wp.mat33  # the part of that measurement's error that averaging does not remove


@wp.struct
class Sighting(Record):
    """A detector's box."""

    box: wp.vec4
    age: float
    kind: int
    label: int
    present: wp.vec4  # carried to this frame; zero if it cannot be


@wp.struct
class Estimate(Record):
    cuboid: Box3
    position_covariance: wp.mat33
    has_velocity: int
    velocity: wp.vec3
    velocity_covariance: wp.mat33
    moving: int
    yaw_rate: float
    time_to_collision: float


@wp.struct
class Report(Record):
    id: int  # 0 where the target is not to be shown
    box: wp.vec4
    score: float
    age: float
    single: Estimate  # as this frame alone shows it
    tracked: Estimate
    flow: int
    previous_from_current: wp.mat44
