"""Grey tiles that repeat seamlessly, each stored beside its smaller copies."""

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

from ..arrays import Array

SIDE = 256
# The atlas begins with these kinds, `VARIANTS` of each. Photographs follow them.
GRAIN, CLOUD, LEAVES, BRICKS, WINDOWS, PANELS = range(6)
KINDS, VARIANTS = 6, 12


@cache
def procedural_atlas() -> Array:
    rng = np.random.default_rng(0)
    painters = (_grain, _cloud, _leaves, _bricks, _windows, _panels)
    return np.stack([_with_mipmaps(paint(rng)) for paint in painters for _ in range(VARIANTS)])


def atlas_with(photographs: Sequence[Array], rng: np.random.Generator) -> Array:
    """The procedural tiles, then a square cut from each grey photograph."""
    tiles = list(procedural_atlas())
    for photograph in photographs:
        side = int(min(photograph.shape) * rng.uniform(0.45, 1))
        top, left = (rng.integers(length - side + 1) for length in photograph.shape)
        square = photograph[top : top + side, left : left + side].astype(np.float32)
        tiles.append(_with_mipmaps(cv2.resize(square, (SIDE, SIDE), interpolation=cv2.INTER_AREA)))
    return np.stack(tiles)


def _with_mipmaps(tile: Array) -> Array:
    """With zero mean and unit spread."""
    return mipmaps(((tile - tile.mean()) / (tile.std() + 1e-3)).astype(np.float32))


def mipmaps(level: Array) -> Array:
    """A square of side N as (N, 2 N), where the copy of side n starts at column 2 (N - n)."""
    full = len(level)
    stored = np.zeros((full, 2 * full), np.float32)
    while (side := len(level)) > 1:
        stored[:side, 2 * (full - side) : 2 * full - side] = level
        level = cv2.resize(level, (side // 2, side // 2), interpolation=cv2.INTER_AREA)
    return stored


def _noise(rng: np.random.Generator, slope: float) -> Array:
    frequency = np.hypot(*np.meshgrid(np.fft.rfftfreq(SIDE), np.fft.fftfreq(SIDE))) + 1 / SIDE
    noise = np.fft.irfft2(np.fft.rfft2(rng.normal(size=(SIDE, SIDE))) / frequency**slope)
    return np.asarray((noise - noise.mean()) / noise.std(), np.float32)


def _grain(rng: np.random.Generator) -> Array:
    return _noise(rng, rng.uniform(0.6, 1.2))


def _cloud(rng: np.random.Generator) -> Array:
    return _noise(rng, rng.uniform(1.4, 2))


def _leaves(rng: np.random.Generator) -> Array:
    tile = _noise(rng, 1.3)
    for radius in np.sort(1.5 / rng.uniform(0.06, 1, 2500) ** rng.uniform(0.5, 1))[::-1]:
        cv2.circle(tile, rng.integers(SIDE, size=2).tolist(), int(radius), rng.normal(), -1)
    return tile + 0.6 * _noise(rng, 1.4)


def _bricks(rng: np.random.Generator) -> Array:
    rows, columns = rng.choice([8, 16, 32]), rng.choice([4, 8, 16])
    y, x = np.mgrid[:SIDE, :SIDE] / SIDE
    row = y * rows
    column = (x * columns + row // 1 % 2 / 2) % columns
    shade = rng.normal(size=(rows, columns))[row.astype(int), column.astype(int)]
    joint = (row % 1 < 0.15) | (column % 1 < 0.07)
    return np.asarray(np.where(joint, rng.choice([-2, 2]), 0.6 * shade) + 0.6 * _grain(rng))


def _windows(rng: np.random.Generator) -> Array:
    tile = 0.25 * _grain(rng)
    across, down = rng.integers(2, 6), rng.integers(2, 4)
    width, height = int(SIDE / across * rng.uniform(0.3, 0.6)), int(SIDE / down * rng.uniform(0.3, 0.6))
    for x in range(8, SIDE - width, SIDE // across):
        for y in range(12, SIDE - height, SIDE // down):
            cv2.rectangle(tile, (x, y), (x + width, y + height), rng.uniform(-3, -1), -1)
            for right in (x + width // 2, x + width):
                cv2.rectangle(tile, (x, y), (right, y + height), 1.2, 2)
    return tile + 0.15 * _grain(rng)


def _panels(rng: np.random.Generator) -> Array:
    tile = 0.4 * _cloud(rng)
    for _ in range(rng.integers(10, 40)):
        corner = rng.integers(SIDE, size=2)
        far = corner + rng.integers(4, 90, size=2)
        cv2.rectangle(tile, corner.tolist(), far.tolist(), 1.5 * rng.normal(), int(rng.choice([-1, 1, 2])))
    return tile + 0.15 * _grain(rng)
