"""Odometry at any time, and the fixed transforms between a vehicle's frames."""

from bisect import bisect_left
from collections import deque
from typing import Any

import numpy as np

from ..arrays import Array
from ..perception.camera import rigid, rotation_vector
from .incoming import to_matrix

_LONGEST_GAP_NS = 500_000_000
_REACH_NS = 60_000_000  # how far beyond the newest message a pose is extrapolated


class PoseBuffer:
    """One thread may add while another reads."""

    def __init__(self) -> None:
        self._poses: deque[tuple[int, Array]] = deque(maxlen=2000)

    def add(self, stamp_ns: int, pose: Any) -> None:
        if self._poses and stamp_ns < self._poses[-1][0]:
            self._poses.clear()
        matrix = to_matrix(pose)
        if matrix is not None and not self.covers(stamp_ns):
            self._poses.append((stamp_ns, matrix))

    def covers(self, stamp_ns: int) -> bool:
        return bool(self._poses) and self._poses[-1][0] >= stamp_ns

    def at(self, stamp_ns: int) -> Array | None:
        poses = list(self._poses)
        after = min(bisect_left(poses, stamp_ns, key=lambda entry: entry[0]), len(poses) - 1)
        if poses and poses[after][0] == stamp_ns:
            return poses[after][1]
        if after < 1:
            return None
        (start, first), (end, second) = poses[after - 1 : after + 1]
        if end - start > _LONGEST_GAP_NS or stamp_ns - end > _REACH_NS:
            return None
        share, step = (stamp_ns - start) / (end - start), np.linalg.inv(first) @ second
        return np.asarray(first @ rigid(rotation_vector(step) * share, step[:3, 3] * share))


class StaticTransforms:
    """What `/tf_static` holds, for bags. The nodes use `tf2_ros`."""

    def __init__(self) -> None:
        self._parents: dict[str, tuple[str, Array]] = {}

    def add(self, parent: str, child: str, parent_from_child: Array | None) -> None:
        if parent_from_child is not None:
            self._parents[child.lstrip("/")] = parent.lstrip("/"), parent_from_child

    def lookup(self, target: str, source: str) -> Array | None:
        """`target_from_source`, or None if the two are not connected."""
        (root, root_from_target), (other, root_from_source) = self._to_root(target), self._to_root(source)
        return np.linalg.inv(root_from_target) @ root_from_source if root == other else None

    def _to_root(self, frame: str) -> tuple[str, Array]:
        frame, matrix = frame.lstrip("/"), np.eye(4)
        for _ in self._parents:  # bounded, in case the frames form a loop
            if frame in self._parents:
                frame, step = self._parents[frame]
                matrix = step @ matrix
        return frame, matrix
