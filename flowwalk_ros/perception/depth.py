"""What is worked out from one stereo pair alone: depth, where it can be trusted, and fine detail."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..arrays import Array, compiled
from .bias import DisparityBias
from .camera import Camera
from .sampling import at_pixel, bilinear

# On a logarithmic scale, a change of exposure is an offset, which the band-pass removes.
_STEP = 1 / 400  # the filters run in 16 bits, which is quicker than in floats
_LOG_BRIGHTNESS = (np.log1p(np.arange(256) / 20) * 60 / _STEP).round().astype(np.uint16)
_TILE = 8  # cells of the disparity map
_MIN_AGREEMENT = 0.3
MIN_DISPARITY = 0.7  # pixels; anything farther cannot be told from the horizon

Detail = tuple[Array, Array]  # band-passed images at full and half size, each (2, H, W): left and right


@dataclass(frozen=True)
class Stereo:
    """Both maps are about half the working size; disparity is in the image's pixels."""

    disparity: Array  # dense
    known: Array  # the same, with NaN where it is not to be trusted
    detail: Detail
    bias: Array  # the coefficients by which both maps were corrected
    matched: Array  # the dense map before that


def band_passed(left: Array, right: Array) -> Detail:
    height, width = left.shape
    fine = np.empty((2, height, width), np.float32)
    coarse = np.empty((2, (height + 1) // 2, (width + 1) // 2), np.float32)
    for eye, image in enumerate((left, right)):
        full = cv2.GaussianBlur(cv2.LUT(image, _LOG_BRIGHTNESS), (3, 3), 0)
        half = cv2.pyrDown(full)
        # The fine band is narrow, so that little of the background reaches into an object's outline.
        _difference(full, cv2.pyrUp(half, None, (width, height)), 1.5 * _STEP, fine[eye])
        _difference(half, cv2.resize(cv2.pyrDown(cv2.pyrDown(half)), half.shape[::-1]), _STEP, coarse[eye])
    return fine, coarse


def _difference(sharp: Array, blurred: Array, gain: float, out: Array) -> None:
    cv2.addWeighted(sharp, gain, blurred, -gain, 0, out, cv2.CV_32F)


def trusted_stereo(
    camera: Camera,
    disparity: Array,
    confidence: Array,
    detail: Detail,
    bias: DisparityBias,
    min_confidence: float,
    ignored: Array | None,
) -> Stereo:
    """Depth is known where the network is sure, the images bear it out, and no edge is straddled."""
    size = disparity.shape[::-1]
    left, right, both = cv2.split(cv2.blur(_tile_products(disparity, detail[1], camera.width, camera.height), (3, 3)))
    agreement = both / np.sqrt((left + 0.05) * (right + 0.05))
    sure = (cv2.resize(confidence, size) >= min_confidence) & (cv2.resize(agreement, size) > _MIN_AGREEMENT)
    corrected = bias.corrected(disparity)
    known = _without_edges(corrected, sure if ignored is None else sure & ~ignored)
    return Stereo(corrected, known, detail, bias.coefficients, disparity)


@compiled
def _tile_products(disparity: Array, coarse: Array, width: int, height: int) -> Array:
    """For each tile, the mean of left², right² and left x right, with the right aligned by `disparity`."""
    rows, columns = disparity.shape[0] // _TILE, disparity.shape[1] // _TILE
    products, left, right = np.zeros((rows, columns, 3), np.float32), coarse[0], coarse[1]
    for row in range(3 * rows):
        y = int((row + 0.5) * left.shape[0] / (3 * rows))
        for column in range(3 * columns):
            x = int((column + 0.5) * left.shape[1] / (3 * columns))
            match = x - at_pixel(disparity, 2 * x, 2 * y, width, height) / 2
            if match >= 0:
                # Clipping keeps one bright edge from vouching for a whole tile.
                a, b = min(max(left[y, x], -4), 4), min(max(bilinear(right, match, y), -4), 4)
                products[row // 3, column // 3, 0] += a * a / 9
                products[row // 3, column // 3, 1] += b * b / 9
                products[row // 3, column // 3, 2] += a * b / 9
    return products


@compiled
def _without_edges(disparity: Array, sure: Array) -> Array:
    """A cell at the foot of a step goes too: interpolating across the step would put points in mid-air."""
    rows, columns = disparity.shape
    known = np.empty_like(disparity)
    for row in range(rows):
        above, own, below = disparity[max(row - 1, 0)], disparity[row], disparity[min(row + 1, rows - 1)]
        for column in range(columns):
            sides = max(own[max(column - 1, 0)], own[min(column + 1, columns - 1)])
            smooth = max(sides, above[column], below[column]) < 1.05 * own[column] + 2
            good = sure[row, column] & smooth & (own[column] > MIN_DISPARITY)
            known[row, column] = own[column] if good else np.nan
    return known
