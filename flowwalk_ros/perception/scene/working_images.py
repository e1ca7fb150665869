"""Brings an image to the size at which the networks see it, and tells whether it shows anything."""

from typing import Any

import warp as wp

from ...engines.device import Device, Step
from ...kernels import BAND, RUN, ByteRun, bands, block_sum, kernel, windows
from ..geometry.sampling import straddle
from .state import Frame, Scene

_Words: Any = wp.types.vector(RUN, wp.uint16)
_THUMBNAIL = 24, 48  # rows and columns
_THUMBNAIL_SAMPLES = 4  # to a side of each cell, which averages a sensor's noise away
_BLANK_CONTRAST = 0.35  # levels of brightness; the darkest usable streets have more


def resizing(device: Device, source: wp.array, target: wp.array) -> list[Step]:
    """Halves the 8-bit `source` while interpolation alone would skip pixels, and then interpolates."""
    if source.shape == target.shape:
        return [device.copying(target, source)]
    height, width = source.shape
    halves = height > 2 * target.shape[0] and width > 2 * target.shape[1]
    smaller = device.zeros((height // 2, width // 2), wp.uint8) if halves else target
    rows = device.zeros((smaller.shape[0], width), wp.uint8)
    return [
        device.blocks(_resample_columns, len(rows), windows(source, ByteRun), windows(rows, ByteRun)),
        device.blocks(_resample_rows, bands(len(rows)), rows, smaller),
        *(resizing(device, smaller, target) if halves else []),
    ]


@wp.func
def _source_cell(index: int, source: int, target: int) -> tuple[int, int]:
    """The earlier of the two source cells that a target cell lies between, and the later one's share in 256ths."""
    cell, share = straddle((float(index) + 0.5) * float(source) / float(target) - 0.5, source)
    return cell, int(share * 256.0 + 0.5)


@kernel
def _resample_columns(source: wp.array2d[ByteRun], target: wp.array2d[ByteRun]) -> None:
    y, lane = wp.tid()
    row, share = _source_cell(y, source.shape[0], target.shape[0])
    for start in range(lane * RUN, target.shape[1] + RUN - 1, wp.block_dim() * RUN):
        x = wp.min(start, target.shape[1] - 1)
        mixed = _Words(source[row, x]) * wp.uint16(256 - share) + _Words(source[row + 1, x]) * wp.uint16(share)
        target[y, x] = ByteRun((mixed + _Words(wp.uint16(128))) / wp.uint16(256))


@kernel
def _resample_rows(source: wp.array2d[wp.uint8], target: wp.array2d[wp.uint8]) -> None:
    band, lane = wp.tid()
    top = wp.min(band * BAND, target.shape[0] - BAND)
    for x in range(lane, target.shape[1], wp.block_dim()):
        column, share = _source_cell(x, source.shape[1], target.shape[1])
        for y in range(BAND):
            left, right = int(source[top + y, column]), int(source[top + y, column + 1])
            target[top + y, x] = wp.uint8(left + (((right - left) * share + 128) >> 8))


def blank_check(device: Device, image: wp.array, frame: wp.array, scene: wp.array) -> list[Step]:
    """A covered or blown-out camera: nothing is left once noise is averaged away."""
    thumbnail = device.zeros(_THUMBNAIL)
    return [device.blocks(_shrink, _THUMBNAIL[0], image, thumbnail), device.blocks(_judge, 1, thumbnail, frame, scene)]


@kernel
def _shrink(image: wp.array2d[wp.uint8], thumbnail: wp.array2d[float]) -> None:
    y, lane = wp.tid()
    down = float(image.shape[0]) / float(thumbnail.shape[0] * _THUMBNAIL_SAMPLES)
    across = float(image.shape[1]) / float(thumbnail.shape[1] * _THUMBNAIL_SAMPLES)
    for x in range(lane, thumbnail.shape[1], wp.block_dim()):
        total = float(0.0)
        for row in range(y * _THUMBNAIL_SAMPLES, (y + 1) * _THUMBNAIL_SAMPLES):
            for column in range(x * _THUMBNAIL_SAMPLES, (x + 1) * _THUMBNAIL_SAMPLES):
                top, left = wp.min(int(float(row) * down), image.shape[0] - 2), int(float(column) * across)
                total += float(image[top, left]) + float(image[top + 1, left])
        thumbnail[y, x] = total / float(2 * _THUMBNAIL_SAMPLES * _THUMBNAIL_SAMPLES)


@kernel
def _judge(thumbnail: wp.array2d[float], frame: wp.array[Frame], scene: wp.array[Scene]) -> None:
    _block, lane = wp.tid()
    rows, columns, total = thumbnail.shape[0] - 2, thumbnail.shape[1] - 2, float(0.0)
    for cell in range(lane, rows * columns, wp.block_dim()):
        y, x, around = cell // columns, cell % columns, float(0.0)
        for n in range(9):
            around += thumbnail[y + n // 3, x + n % 3]
        total += wp.abs(thumbnail[y + 1, x + 1] - around / 9.0)
    blank = block_sum(total) < _BLANK_CONTRAST * float(rows * columns)
    if lane == 0:
        scene[0].walked = int(frame[0].interval > 0.0 and not blank and scene[0].blank == 0)
        scene[0].blank = int(blank)
