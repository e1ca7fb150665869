"""The two small records through which the host and the device speak of a whole frame."""

from typing import Any

import warp as wp

from ...kernels import Record
from ..geometry.algebra import Mat66, Vec6
from ..geometry.detail import SLOTS

LOST, VISION, ODOMETRY = range(3)  # where the camera's motion comes from
Ages: Any = wp.types.vector(SLOTS, wp.float32)


@wp.struct
class Frame(Record):
    """What the host knows before a step."""

    interval: float  # seconds since the previous frame; 0 after a fresh start
    frames: int  # in the ring of detail, this one included
    ages: Ages  # seconds, for each of those, newest first
    has_odometry: int
    odometry: Vec6  # the twist of `previous_from_current`
    min_confidence: float
    min_speed: float
    track_lifetime: float
    self_calibrate: int


@wp.struct
class Scene(Record):
    """What the device has found out."""

    blank: int  # the left image shows nothing
    walked: int  # there is flow to the previous frame
    known_cells: int
    vertical_offset: float
    ground_axes: wp.mat33  # the level right, down and forward directions, as rows
    ground_height: float  # of the camera; NaN where no ground is in view
    ego_source: int
    previous_from_current: wp.mat44  # where the motion is lost, that of the last known speed
    ego_covariance: Mat66
    ego_rate: Vec6  # the last measured twist per second
    unmeasured: float  # seconds since then


@wp.struct
class Past(Record):
    """How an earlier frame in the ring of detail is reached from the present."""

    linked: int  # by an unbroken chain of measured motions
    past_from_current: wp.mat44
    covariance: Mat66
