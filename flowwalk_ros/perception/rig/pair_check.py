"""Tells from the images alone whether a pair is in order and rectified."""

from dataclasses import dataclass

import cv2
import numpy as np

from ...arrays import Array
from .corners import mutual_corners
from .images import resized

_MIN_MATCHES = 50
_MAX_ROW_ERROR = 3.0
_WIDEST = 1400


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
    corners, moved = mutual_corners(left, right)
    if len(corners) < _MIN_MATCHES:
        return None
    across, down = (moved - corners).T
    return PairCheck(bool((across > 0.5).mean() > 0.7), float(np.median(np.abs(down))))


def pair_fault(left: Array, right: Array) -> str | None:
    """Why this pair cannot give true depth, if the images show a reason."""
    check = check_pair(left, right)
    if check and check.row_error > _MAX_ROW_ERROR:
        return (
            f"the rows of the two images do not line up, by about {check.row_error:.0f} pixels: "
            "use the rectified topics, turn `rectify` on, or calibrate the rig again"
        )
    return "the left and right images are swapped" if check and check.swapped else None
