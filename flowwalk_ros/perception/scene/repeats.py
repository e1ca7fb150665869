"""Where the left image repeats along its rows, as on a fence or a ribbed gate.

Each match there has a rival one period away, so depth is unknown however sure the network is. A tile repeats if the
autocorrelation of its gradient is high at some shift and at twice that shift, and negative on the way. Bars run
upright, so a period that is clear in one tile needs less evidence above and below, where the background may hide it.
"""

from typing import Any

import warp as wp

from ...engines.device import Device, Step
from ...engines.models import SIZE_STEP
from ...kernels import RUN, ByteRun, Run, kernel, run_at, windows

_WIDTH, _HEIGHT = SIZE_STEP, 16  # of a tile, in the networks' pixels. It must hold a whole period
_SHIFTS = 2 * _WIDTH
_Correlations: Any = wp.types.matrix((_SHIFTS // RUN, RUN), wp.float32)
_CLEAR, _FAINT = 0.45, 0.15  # the correlations from which a shifted copy is a rival
_NOISE = 6.0  # grey levels between two pixels, below which a pattern draws no match to itself


class Repeats:
    def __init__(self, device: Device, image: wp.array):
        """`image` is the left one at the networks' size."""
        self._device, self._image, (height, width) = device, image, image.shape
        self._gradients = device.zeros((height // _HEIGHT, 3, width + _SHIFTS))  # of two rows, and their energy
        self.reaches = device.zeros((height // _HEIGHT, width // _WIDTH), int)  # pixels from each tile's left edge
        self._likeness = device.zeros((*self.reaches.shape, _WIDTH))  # of each tile, at each period

    def steps(self) -> list[Step]:
        blocks, rows, gradients = self._device.blocks, len(self.reaches), windows(self._gradients, Run)
        return [
            blocks(_differentiate, rows, windows(self._image, ByteRun), gradients),
            blocks(_autocorrelate, rows, gradients, self._likeness),
            blocks(_find_periods, rows, self._likeness, self.reaches),
        ]


@kernel
def _differentiate(image: wp.array2d[ByteRun], gradients: wp.array3d[Run]) -> None:
    row, lane = wp.tid()
    upper, lower = row * _HEIGHT + _HEIGHT // 4, row * _HEIGHT + 3 * _HEIGHT // 4
    for x in range(lane * RUN, image.shape[1], wp.block_dim() * RUN):
        first = run_at(image, upper, x + 1) - run_at(image, upper, x - 1)
        second = run_at(image, lower, x + 1) - run_at(image, lower, x - 1)
        gradients[row, 0, x] = first
        gradients[row, 1, x] = second
        gradients[row, 2, x] = wp.cw_mul(first, first) + wp.cw_mul(second, second)


@wp.func
def _at(correlations: _Correlations, shift: int) -> float:
    return correlations[shift // RUN, shift % RUN]


@kernel
def _autocorrelate(gradients: wp.array3d[Run], likeness: wp.array3d[float]) -> None:
    row, lane = wp.tid()
    first, second, energies = gradients[row, 0], gradients[row, 1], gradients[row, 2]
    for column in range(lane, likeness.shape[1], wp.block_dim()):
        correlations, own = _Correlations(), float(0.0)
        for part in range(_SHIFTS // RUN):
            products, energy = Run(), Run(2.0 * float(_WIDTH) * _NOISE * _NOISE)
            for x in range(column * _WIDTH, (column + 1) * _WIDTH):
                products += first[x][0] * first[x + part * RUN] + second[x][0] * second[x + part * RUN]
                energy += energies[x + part * RUN]
            own = wp.where(part == 0, energy[0], own)
            correlations[part] = wp.cw_div(2.0 * products, energy + Run(own))
        lowest = float(1.0)
        for period in range(1, _WIDTH):
            lowest = wp.min(lowest, _at(correlations, period))
            twice = wp.max(_at(correlations, 2 * period - 1), _at(correlations, 2 * period + 1))
            twice = wp.max(twice, _at(correlations, 2 * period))
            likeness[row, column, period] = wp.where(lowest < 0.0, wp.min(_at(correlations, period), twice), 0.0)


@kernel
def _find_periods(likeness: wp.array3d[float], reaches: wp.array2d[int]) -> None:
    row, lane = wp.tid()
    for column in range(lane, reaches.shape[1], wp.block_dim()):
        reach = int(0)
        for period in range(1, _WIDTH):
            if reach == 0 and likeness[row, column, period] > _FAINT:
                for other in range(likeness.shape[0]):
                    reach = wp.where(likeness[other, column, period] > _CLEAR, _WIDTH + 2 * period, reach)
        reaches[row, column] = reach


@wp.func
def repeats_at(reaches: wp.array2d[int], x: int, y: int) -> bool:
    """For one of the networks' pixels."""
    row, own, reached = y // _HEIGHT, x // _WIDTH, int(0)
    for column in range(wp.max(own - _SHIFTS // _WIDTH, 0), own + 1):
        reached = wp.max(reached, column * _WIDTH + reaches[row, column])
    return x < reached
