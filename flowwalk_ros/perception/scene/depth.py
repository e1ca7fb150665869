"""Where the stereo network's disparity can be trusted: it is sure, the images bear it out, it has no rival, and no
edge is straddled.
"""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import warp as wp

from ...arrays import Array
from ...engines.device import Device, Step
from ...errors import InputError
from ...kernels import RAMP, RUN, Run, block_sum, kernel, run_at, windows
from ..geometry.algebra import Pinhole, Vec6
from ..geometry.detail import Detail, pixel, sample
from ..geometry.disparity_bias import bias_at
from ..geometry.sampling import at_pixel, bilinear, cell_size
from .repeats import repeats_at
from .state import Frame, Scene

MIN_DISPARITY = 0.7  # pixels; anything farther cannot be told from the horizon
_STRIDE = 4  # of the confidence
_TILE = 8  # cells of the disparity map over which the two images are compared
_TILE_SAMPLES = 3  # to a side
_MIN_AGREEMENT = 0.3  # correlation; unrelated images seldom reach it
_BRIGHTEST = 4.0  # of band-passed brightness, so that one bright edge cannot vouch for a whole tile
_BLANK_ENERGY = 0.05  # a tile with less has no say
_STEP_SHARE, _STEP_PIXELS = 1.05, 2.0  # a neighbour with more disparity than this lies on another surface


def read_mask(path: str, size: tuple[int, int]) -> Array:
    """On the disparity's grid for the working `size`: 1 where the view is used, and 0 where it is to be ignored."""
    grid = size[0] // 2, size[1] // 2
    if not path:
        return np.ones(grid[::-1], np.float32)
    file = Path(path).expanduser()
    mask = cv2.imread(str(file), cv2.IMREAD_GRAYSCALE) if file.is_file() else None
    if mask is None:
        raise InputError(f"the `mask_image` {path} is not a readable image")
    shares = cv2.resize((mask > mask.max() / 2).astype(np.float32), grid, interpolation=cv2.INTER_AREA)
    return np.asarray(shares >= 0.99, np.float32)


class Depth:
    """Both maps are half the working size, and hold disparity in the image's pixels, with the rig's bias taken out."""

    def __init__(
        self, device: Device, camera: Any, matched: wp.array, confidence: wp.array, repeats: wp.array, mask: Array
    ):
        """`matched` and `confidence` are the network's, and `repeats` is `Repeats.reaches`."""
        self._repeats = repeats
        self._device, self._camera, self._matched, self._confidence = device, camera, matched, confidence
        self._mask, tiles = device.array(mask, float), (matched.shape[0] // _TILE, matched.shape[1] // _TILE)
        self.dense = device.zeros(matched.shape)
        self.known = device.array(np.full(matched.shape, np.nan, np.float32), float)  # NaN where not to be trusted
        self._products, self._agreement = device.zeros(tiles, wp.vec3), device.zeros(tiles)
        self._vouched = device.zeros(confidence.shape)

    def steps(self, detail: Any, slots: wp.array, bias: wp.array, frame: wp.array, scene: wp.array) -> list[Step]:
        blocks, camera, tiles = self._device.blocks, self._camera, len(self._products)
        maps = (windows(array, Run) for array in (self._matched, self._vouched, self._mask, self.dense, self.known))
        return [
            blocks(_tile_products, tiles, camera, self._matched, detail, slots, self._products, scene),
            blocks(_correlate, tiles, self._products, self._agreement),
            blocks(_vouch, len(self._vouched), self._confidence, self._agreement, self._repeats, self._vouched),
            blocks(_trust, len(self.known), camera, bias, frame, scene, *maps),
        ]


@wp.func
def working_scale(matched_columns: int, camera: Pinhole) -> float:
    """The image's pixels in one of the networks'."""
    return camera.width / float(2 * matched_columns)


@kernel
def _tile_products(
    camera: Pinhole,
    matched: wp.array2d[float],
    detail: Detail,
    slots: wp.array[int],
    products: wp.array2d[wp.vec3],
    scene: wp.array[Scene],
) -> None:
    """For each tile, the mean of left², right² and left x right, with the right image aligned by the disparity."""
    row, lane = wp.tid()
    left, right = detail.coarse[slots[0], 0], detail.coarse[slots[0], 1]
    across = float(left.shape[1]) / float(_TILE_SAMPLES * products.shape[1])
    down, scale = (
        float(left.shape[0]) / float(_TILE_SAMPLES * products.shape[0]),
        working_scale(matched.shape[1], camera),
    )
    for column in range(lane, products.shape[1], wp.block_dim()):
        total = wp.vec3()
        for j in range(_TILE_SAMPLES * row, _TILE_SAMPLES * (row + 1)):
            for i in range(_TILE_SAMPLES * column, _TILE_SAMPLES * (column + 1)):
                x, y = int((float(i) + 0.5) * across), int((float(j) + 0.5) * down)
                match = float(x) - 0.5 * scale * at_pixel(matched, camera, float(2 * x), float(2 * y))
                if match >= 0.0:
                    a = wp.clamp(pixel(left, y, x), -_BRIGHTEST, _BRIGHTEST)
                    b = wp.clamp(sample(right, match, float(y)), -_BRIGHTEST, _BRIGHTEST)
                    total += wp.vec3(a * a, b * b, a * b)
        products[row, column] = total / float(_TILE_SAMPLES * _TILE_SAMPLES)
    if row == 0 and lane == 0:
        scene[0].known_cells = 0


@kernel
def _correlate(products: wp.array2d[wp.vec3], agreement: wp.array2d[float]) -> None:
    y, lane = wp.tid()
    for x in range(lane, products.shape[1], wp.block_dim()):
        mean = wp.vec3()
        for row in range(y - 1, y + 2):
            for column in range(x - 1, x + 2):
                mean += products[wp.clamp(row, 0, products.shape[0] - 1), wp.clamp(column, 0, products.shape[1] - 1)]
        mean = mean / 9.0
        agreement[y, x] = mean[2] / wp.sqrt((mean[0] + _BLANK_ENERGY) * (mean[1] + _BLANK_ENERGY))


@kernel
def _vouch(
    confidence: wp.array2d[float], agreement: wp.array2d[float], repeats: wp.array2d[int], vouched: wp.array2d[float]
) -> None:
    """The network's confidence where the images agree and do not repeat, and a value below any threshold elsewhere."""
    y, lane = wp.tid()
    shrink = float(agreement.shape[0]) / float(confidence.shape[0])
    for x in range(lane, confidence.shape[1], wp.block_dim()):
        agrees = bilinear(agreement, (float(x) + 0.5) * shrink - 0.5, (float(y) + 0.5) * shrink - 0.5) > _MIN_AGREEMENT
        vouched[y, x] = wp.where(
            agrees and not repeats_at(repeats, _STRIDE * x, _STRIDE * y), confidence[y, x], -1.0e-3
        )


@kernel
def _trust(
    camera: Pinhole,
    bias: wp.array[Vec6],
    frame: wp.array[Frame],
    scene: wp.array[Scene],
    matched: wp.array2d[Run],
    vouched: wp.array2d[Run],
    mask: wp.array2d[Run],
    dense: wp.array2d[Run],
    known: wp.array2d[Run],
) -> None:
    """A cell at the foot of a step goes too: interpolating across the step would put points in mid-air."""
    y, lane = wp.tid()
    columns, least, counts = matched.shape[1] + RUN - 1, frame[0].min_confidence, Run()
    scale, row = working_scale(columns, camera), (float(y) + 0.5) * cell_size(matched, camera)[1]
    for x in range(lane * RUN, matched.shape[1], wp.block_dim() * RUN):
        own = matched[y, x] * scale
        sides = wp.max(run_at(matched, y, x - 1), run_at(matched, y, x + 1))
        around = wp.max(sides, wp.max(matched[wp.max(y - 1, 0), x], matched[wp.min(y + 1, matched.shape[0] - 1), x]))
        # The bias bends too little within a run to tell.
        first = bias_at(bias[0], camera, (float(x) + 0.5) * 2.0 * scale, row)
        last = bias_at(bias[0], camera, (float(x + RUN) + 0.5) * 2.0 * scale, row)
        corrected = own + Run(first) + RAMP * ((last - first) / float(RUN))
        coarse = wp.lerp(run_at(vouched, y // 2, x // 2 - 1), run_at(vouched, y // 2 + y % 2 * 2 - 1, x // 2 - 1), 0.25)
        sure = Run()
        for i in range(RUN):
            sure[i] = wp.lerp(coarse[i // 2 + 1], coarse[i // 2 + i % 2 * 2], 0.25)
        margins = wp.min(_STEP_SHARE * own + Run(_STEP_PIXELS) - around * scale, corrected - Run(MIN_DISPARITY))
        margins = wp.min(margins, wp.min(sure - Run(least), mask[y, x] - Run(0.5)))
        trusted = Run()
        for i in range(RUN):
            trusted[i] = wp.where(margins[i] >= 0.0, corrected[i], wp.nan)
            counts[i] += wp.where(margins[i] >= 0.0, 1.0, 0.0)
        dense[y, x] = corrected
        known[y, x] = trusted
    count = block_sum(wp.dot(counts, Run(1.0)))
    if lane == 0:
        scene[0].known_cells += int(count)
