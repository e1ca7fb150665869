"""Band-passed images at full and half size, which points are chosen in and aligned with.

Brightness is taken on a logarithmic scale. A change of exposure is then an offset, which the band-pass removes.
"""

import math
from typing import Any

import numpy as np
import warp as wp

from ...engines.device import Device, Step
from ...kernels import BAND, RUN, ByteRun, Record, Run, ShortRun, bands, kernel, run_at, windows
from ..camera import Camera
from .algebra import Vec8
from .sampling import straddle

LONGEST_SPAN = 0.42  # seconds for which earlier frames are kept
SPACING = 0.07  # seconds between those that a fast camera keeps
SLOTS = 3 + round(LONGEST_SPAN / SPACING)
_UNIT = 1 / 96  # brightness is stored in 16 bits, with room for the sum of four
_BLACK = 20.0  # is added to each level, so that the logarithm does not blow up the noise of the dark
_MIDDLE = math.sqrt(_BLACK * (_BLACK + 255))
_CONTRAST = 60.0  # of brightness for a factor of e, which leaves dark greys as they were
_REACH = 5  # pixels to each side of the wide blur
_Taps: Any = wp.types.vector(_REACH + 1, wp.float32)  # from the middle outwards
_Short8: Any = wp.types.vector(8, wp.int16)
Strips: Any = wp.array2d[_Short8]  # one image, in which each element is eight pixels of a row

# Each level's narrow blur, as the weight of a neighbour; the spread of its wide blur in pixels; and its gain.
# The fine band is narrow, so that little of the background reaches into an object's outline.
_FINE, _COARSE = (0.25, 1.58, 1.5), (0.0, 4.2, 1.0)


@wp.struct
class Detail(Record):
    """Indexed by slot and then by eye, left first. Pixel x of the coarse level is pixel 2 x of the fine one."""

    fine: wp.array4d[_Short8]
    coarse: wp.array4d[_Short8]


@wp.func
def strip(image: Strips, y: int, x: int) -> Vec8:
    """Eight pixels of a row, from x on."""
    return Vec8(image[y, x]) * _UNIT


@wp.func
def pixel(image: Strips, y: int, x: int) -> float:
    return float(image[y, x][0]) * _UNIT


@wp.func
def sample(image: Strips, x: float, y: float) -> float:
    column, across = straddle(x, image.shape[1])
    row, down = straddle(y, image.shape[0])
    above, below = image[row, column], image[row + 1, column]
    left, right = wp.lerp(float(above[0]), float(below[0]), down), wp.lerp(float(above[1]), float(below[1]), down)
    return wp.lerp(left, right, across) * _UNIT


@wp.func
def sample_with_gradient(image: Strips, x: float, y: float) -> wp.vec3:
    """The bilinear value and the central differences around it, at least one pixel inside the image."""
    column, row = int(x), int(y)
    across, down = x - float(column), y - float(row)
    top, upper = Vec8(image[row - 1, column - 1]), Vec8(image[row, column - 1])
    lower, bottom = Vec8(image[row + 1, column - 1]), Vec8(image[row + 2, column - 1])
    level, rise = wp.lerp(upper, lower, down), wp.lerp(lower - top, bottom - upper, down)
    slope = wp.lerp(level[2] - level[0], level[3] - level[1], across)
    return wp.vec3(wp.lerp(level[1], level[2], across), 0.5 * slope, 0.5 * wp.lerp(rise[1], rise[2], across)) * _UNIT


class BandPass:
    """The ring of frames, and the steps that fill one of its slots."""

    def __init__(self, device: Device, camera: Camera):
        self._device = device
        self._sizes = [(camera.height, camera.width), ((camera.height + 1) // 2, (camera.width + 1) // 2)]
        # Every row has a run to spare at each end, so that no blur and no strip needs to look where it ends.
        shapes = [(height, (math.ceil(width / RUN) + 2) * RUN) for height, width in self._sizes]
        self._rings = [device.empty((SLOTS, 2, *shape), wp.int16) for shape in shapes]
        self._planes = [[[device.zeros(shape, wp.int16) for _ in range(3)] for shape in shapes] for _ in range(2)]
        self.detail = Detail()
        self.detail.fine, self.detail.coarse = (
            windows(ring[:, :, :, : width + 7], _Short8)
            for ring, (_, width) in zip(self._rings, self._sizes, strict=True)
        )

    def steps(self, image: wp.array, eye: int, slots: wp.array) -> list[Step]:
        """From an 8-bit `image` into the slot `slots[0]`."""
        blocks, steps = self._device.blocks, []
        for level, (narrow, spread, gain) in enumerate((_FINE, _COARSE)):
            height, taps = self._sizes[level][0], np.exp(-0.5 * (np.arange(-_REACH, _REACH + 1) / spread) ** 2)
            plane, blurred, smooth = (windows(array, ShortRun) for array in self._planes[eye][level])
            wide, ring = _Taps(*taps[_REACH:] / taps.sum()), windows(self._rings[level], ShortRun)
            steps += [
                blocks(_halve, bands(height), self._planes[eye][0][2], self._sizes[0][1], self._planes[eye][1][0])
                if level
                else blocks(_logarithm, height, windows(image, ByteRun), plane),
                blocks(_blur_columns, height, plane, wide, blurred),
                blocks(_band_pass, height, plane, blurred, narrow, wide, gain, slots, eye, ring, smooth),
            ]
        return steps


@kernel
def _logarithm(image: wp.array2d[ByteRun], plane: wp.array2d[ShortRun]) -> None:
    """By the series of 2 artanh around the middle of the range, since no processor has a logarithm for vectors."""
    y, lane = wp.tid()
    for x in range(lane * RUN, plane.shape[1], wp.block_dim() * RUN):
        levels = run_at(image, y, x - RUN) + Run(_BLACK)
        ratio = wp.cw_div(levels - Run(_MIDDLE), levels + Run(_MIDDLE))
        squared = wp.cw_mul(ratio, ratio)
        series = Run(1.0) + wp.cw_mul(squared, Run(1.0 / 3.0) + wp.cw_mul(squared, Run(0.2) + squared / 7.0))
        plane[y, x] = ShortRun(wp.cw_mul(ratio, series) * (2.0 * _CONTRAST / _UNIT))


@kernel
def _halve(smooth: wp.array2d[wp.int16], width: int, plane: wp.array2d[wp.int16]) -> None:
    band, lane = wp.tid()
    top = wp.min(band * BAND, plane.shape[0] - BAND)
    for x in range(lane, plane.shape[1], wp.block_dim()):
        column = wp.clamp(2 * (x - RUN), 0, width - 1)
        for y in range(BAND):
            plane[top + y, x] = smooth[2 * (top + y), column]


@kernel
def _blur_columns(plane: wp.array2d[ShortRun], taps: _Taps, blurred: wp.array2d[ShortRun]) -> None:
    y, lane = wp.tid()
    for x in range(lane * RUN, plane.shape[1], wp.block_dim() * RUN):
        total = taps[0] * Run(plane[y, x])
        for tap in range(1, _REACH + 1):
            total += taps[tap] * Run(plane[wp.max(y - tap, 0), x] + plane[wp.min(y + tap, plane.shape[0] - 1), x])
        blurred[y, x] = ShortRun(total)


@kernel
def _band_pass(
    plane: wp.array2d[ShortRun],
    blurred: wp.array2d[ShortRun],
    narrow: float,
    taps: _Taps,
    gain: float,
    slots: wp.array[int],
    eye: int,
    ring: wp.array4d[ShortRun],
    smooth: wp.array2d[ShortRun],
) -> None:
    """The narrow blur less the wide one. Their mean is smooth enough to be halved."""
    y, lane = wp.tid()
    above, below = (wp.max(y - 1, 0), wp.min(y + 1, plane.shape[0] - 1))
    detail = ring[slots[0], eye]
    for x in range(RUN + lane * RUN, plane.shape[1] - RUN, wp.block_dim() * RUN):
        corners = plane[above, x - 1] + plane[above, x + 1] + plane[below, x - 1] + plane[below, x + 1]
        sides, rest = plane[above, x] + plane[below, x] + plane[y, x - 1] + plane[y, x + 1], 1.0 - 2.0 * narrow
        sharp = narrow * narrow * Run(corners) + narrow * rest * Run(sides) + rest * rest * Run(plane[y, x])
        wide = taps[0] * Run(blurred[y, x])
        for tap in range(1, _REACH + 1):
            wide += taps[tap] * Run(blurred[y, x - tap] + blurred[y, x + tap])
        detail[y, x - RUN] = ShortRun(gain * (sharp - wide))
        if y % 2 == 0:
            smooth[y, x - RUN] = ShortRun(0.5 * (sharp + wide))
