"""Where the camera has been. It is summed on the host, in double precision, so that a long drive loses no digits."""

import numpy as np

from ...arrays import Array


class Trajectory:
    """The world frame is the first frame's camera. Across lost frames it carries on at the last speed."""

    def __init__(self) -> None:
        self.world_from_camera = np.eye(4)
        self.covariance = np.zeros((6, 6))  # of that pose, with both errors in the world's axes

    def advance(self, previous_from_current: Array, covariance: Array) -> Array:
        """Returns that step, with its rotation made orthonormal to the last digit, as a long product needs."""
        rounded = previous_from_current[:3, :3]
        previous_from_current[:3, :3] = 1.5 * rounded - 0.5 * rounded @ rounded.T @ rounded
        rotation = self.world_from_camera[:3, :3]
        x, y, z = (rotation @ previous_from_current[:3, 3]).tolist()
        lever, turn = np.eye(6), np.zeros((6, 6))
        lever[:3, 3:] = (0, z, -y), (-z, 0, x), (y, -x, 0)
        turn[:3, :3] = turn[3:, 3:] = rotation
        self.covariance = lever @ self.covariance @ lever.T + turn @ covariance @ turn.T
        self.world_from_camera = self.world_from_camera @ previous_from_current
        return previous_from_current
