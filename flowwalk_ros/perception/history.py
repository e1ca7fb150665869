"""Where the camera has been, and the few earlier frames that objects are aligned with."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..arrays import Array
from .camera import rigid
from .depth import Detail
from .ego_motion import EgoMotion

LONGEST_SPAN = 0.42  # seconds
_SPACING = 0.07  # fast cameras keep only some frames, so that memory does not grow with their rate
_MAX_ACCELERATION = 12.0  # m/s², more than tyres allow
_TRUSTED_FOR = 1.0  # seconds for which the last measured speed can overrule a new measurement


@dataclass(frozen=True)
class Past:
    """An earlier frame, reached from the present by an unbroken chain of measured motions."""

    age: float  # seconds
    detail: Detail
    past_from_current: Array
    covariance: Array  # of that transform, as in `EgoMotion`

    @cached_property
    def camera_velocity(self) -> Array:
        """Since then, in the current camera's axes."""
        return np.asarray(self.past_from_current[:3, 3] @ self.past_from_current[:3, :3] / self.age)


class Trajectory:
    """The world frame is the first frame's camera. Across lost frames it carries on at the last speed."""

    def __init__(self) -> None:
        self.world_from_camera = np.eye(4)
        self.covariance = np.zeros((6, 6))  # of that pose, with both errors in the world's axes
        self.pasts: list[Past] = []  # newest first
        self._rate = np.zeros(6)  # the last measured twist per second
        self._unmeasured = np.inf  # seconds since then

    def guess(self, interval: float) -> Array:
        """The twist of `previous_from_current` if nothing changes."""
        return self._rate * interval

    def plausible(self, motion: EgoMotion, interval: float) -> bool:
        """False for a jump in speed, which is what a lorry that fills the view looks like."""
        change = np.linalg.norm(motion.previous_from_current[:3, 3] / interval - self._rate[:3])
        noise = 4 * np.sqrt(np.trace(motion.covariance[:3, :3])) / interval + 0.5
        return bool(
            self._unmeasured > _TRUSTED_FOR or change < noise + _MAX_ACCELERATION * interval + 3 * self._unmeasured
        )

    def advance(self, motion: EgoMotion | None, interval: float, previous: Detail) -> None:
        if motion is None:
            twist = self.guess(interval)
            step, self.pasts = rigid(twist[3:], twist[:3]), []
            noise = np.diag([10.0**2] * 3 + [0.5**2] * 3) * interval**2
            self._unmeasured += interval
        else:
            step, noise = motion.previous_from_current, motion.covariance
            self._rate, self._unmeasured = motion.twist / interval, 0.0
            if len(self.pasts) > 1 and self.pasts[1].age - self.pasts[0].age < _SPACING:
                del self.pasts[0]
            older = [
                Past(past.age + interval, past.detail, past.past_from_current @ step, past.covariance + noise)
                for past in self.pasts
                if past.age + interval < LONGEST_SPAN
            ]
            self.pasts = [Past(interval, previous, step, noise), *older]

        rotation = self.world_from_camera[:3, :3]
        x, y, z = rotation @ step[:3, 3]
        lever, turn = np.eye(6), np.zeros((6, 6))
        lever[:3, 3:] = (0, z, -y), (-z, 0, x), (y, -x, 0)
        turn[:3, :3] = turn[3:, 3:] = rotation
        self.covariance = lever @ self.covariance @ lever.T + turn @ noise @ turn.T
        self.world_from_camera = self.world_from_camera @ step
