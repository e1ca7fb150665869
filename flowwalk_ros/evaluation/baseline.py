"""What OpenCV alone gives: SGBM, DIS flow and corner odometry."""

import cv2
import numpy as np

from ..arrays import Array
from ..perception.rig.corners import track_corners

_RANGE = 128


class Baseline:
    def __init__(self) -> None:
        mode = cv2.STEREO_SGBM_MODE_SGBM_3WAY
        self._stereo = cv2.StereoSGBM.create(0, _RANGE, 5, 200, 1600, 1, 31, 10, 100, 2, mode)
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)

    def timed_calls(self, left: Array, right: Array, previous: Array) -> None:
        """The calls whose time is the baseline's time per frame: no padding, filling or pose."""
        self._stereo.compute(left, right)
        self.flow(left, previous)
        track_corners(left, previous)

    def disparity(self, left: Array, right: Array) -> Array:
        return fill_rows(padded_disparity(self._stereo, left, right))

    def flow(self, source: Array, target: Array) -> Array:
        return self._flow.calc(source, target, None)


def padded_disparity(matcher: cv2.StereoMatcher, left: Array, right: Array) -> Array:
    """A matcher's disparity up to the left edge, NaN where it found none."""
    pad = matcher.getNumDisparities()
    left, right = (cv2.copyMakeBorder(image, 0, 0, pad, 0, cv2.BORDER_REPLICATE) for image in (left, right))
    disparity = matcher.compute(left, right)[:, pad:].astype(np.float32) / 16
    return np.where(disparity >= 0, disparity, np.nan)


def fill_rows(disparity: Array) -> Array:
    """Fill each hole from the farther of its two neighbours in the row."""
    columns = np.arange(disparity.shape[1])

    def from_left(values: Array) -> Array:
        nearest = np.maximum.accumulate(np.where(np.isfinite(values), columns, 0), 1)
        return np.take_along_axis(values, nearest, 1)

    return np.nan_to_num(np.fmin(from_left(disparity), from_left(disparity[:, ::-1])[:, ::-1]))
