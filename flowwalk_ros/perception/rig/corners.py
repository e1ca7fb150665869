"""Classical corner tracking, for checks and labels that must not depend on the networks."""

import cv2
import numpy as np

from ...arrays import Array
from ..camera import Camera, rigid

_MIN_POINTS = 30


def track_corners(source: Array, target: Array, count: int = 500) -> tuple[Array, Array]:
    """Corners of `source` (N, 2), and where they are in `target`."""
    corners = cv2.goodFeaturesToTrack(source, count, 0.01, 10)
    if corners is None:
        return np.empty((0, 2), np.float32), np.empty((0, 2), np.float32)
    moved, found = _follow(source, target, corners)
    return corners[found == 1], moved[found == 1]


def mutual_corners(source: Array, target: Array, count: int = 500) -> tuple[Array, Array]:
    """Those of `track_corners` that lead back to where they came from."""
    corners, moved = track_corners(source, target, count)
    if not len(corners):
        return corners, moved
    agreed = np.linalg.norm(_follow(target, source, moved)[0] - corners, axis=1) < 0.5
    return corners[agreed], moved[agreed]


def corner_motion(camera: Camera, source: Array, target: Array, disparity: Array) -> Array | None:
    """`target_from_source` by RANSAC PnP on tracked corners, or None where too few agree."""
    corners, moved = track_corners(source, target, 1500)
    at_corners = disparity[corners[:, 1].astype(int), corners[:, 0].astype(int)]
    known = at_corners > 1
    if known.sum() < _MIN_POINTS:
        return None
    points = camera.unproject(corners[known], camera.focal_baseline / at_corners[known])
    found, rotation, translation, inliers = cv2.solvePnPRansac(
        points, moved[known], camera.matrix, np.zeros(4), iterationsCount=200, reprojectionError=1.0
    )
    return rigid(rotation, translation) if found and len(inliers) >= _MIN_POINTS else None


def _follow(source: Array, target: Array, points: Array) -> tuple[Array, Array]:
    moved, found, _ = cv2.calcOpticalFlowPyrLK(source, target, points, None, winSize=(15, 15), maxLevel=4)
    return moved, found
