"""Tells from the images alone whether a pair is in order and rectified."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..arrays import Array
from .images import resized

_MIN_MATCHES = 30
_WIDEST = 1400


def track_corners(source: Array, target: Array, count: int = 500) -> tuple[Array, Array]:
    """Corners of `source` (N, 2), and where they are in `target`."""
    corners = cv2.goodFeaturesToTrack(source, count, 0.01, 10)
    if corners is None:
        return np.empty((0, 2), np.float32), np.empty((0, 2), np.float32)
    moved, found, _ = cv2.calcOpticalFlowPyrLK(  # type: ignore[call-overload]
        source, target, corners, None, winSize=(15, 15), maxLevel=4
    )
    return corners[found == 1], moved[found == 1]


@dataclass(frozen=True)
class PairCheck:
    swapped: bool
    row_error: float  # the median vertical distance between matches, in pixels of an image at most 1400 wide


def check_pair(left: Array, right: Array) -> PairCheck | None:
    """None where too little can be matched to tell."""
    scale = min(1, _WIDEST / left.shape[1])
    left, right = (
        resized(image, (round(image.shape[1] * scale), round(image.shape[0] * scale))) for image in (left, right)
    )
    left, right = cv2.equalizeHist(left), cv2.equalizeHist(right)
    corners, moved = track_corners(left, right)
    if len(corners) < _MIN_MATCHES:
        return None
    back = cv2.calcOpticalFlowPyrLK(right, left, moved, None, winSize=(15, 15), maxLevel=4)[0]  # type: ignore[call-overload]
    across, down = (moved - corners)[np.linalg.norm(back - corners, axis=1) < 0.5].T
    if len(across) < max(_MIN_MATCHES, 0.15 * len(corners)):
        return None
    return PairCheck(bool((across > 0.5).mean() > 0.7), float(np.median(np.abs(down))))
