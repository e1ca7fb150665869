"""Carries a first frame's masks or keypoints through a video."""

from dataclasses import replace

import cv2
import numpy as np

from ..arrays import Array
from ..engines.interface import Backend
from ..engines.models import Models, working_size
from ..engines.networks import Encoded, Networks
from ..errors import InputError
from .camera import check_size
from .images import grey, resized
from .propagation import Source, attend, cell_grid, places_before

MAX_LABELS = 255
_RECENT = 5  # earlier frames that are attended to, besides the first
_RADIUS = 3  # cells
_SPOT = 1.0  # cells: the spread of a keypoint's score
_LOST = 0.1


class Propagator:
    """Labels are scores (h, w, L) on `grid`, the cells of the second-finest scale."""

    def __init__(self, backend: Backend, models: Models, quality: str, first: Array):
        self._shape = first.shape[:2]
        check_size(self._shape[1], self._shape[0])
        self._size = working_size(self._shape[1], self._shape[0], quality)
        self._networks = Networks(backend.load(models.graphs(quality, self._size)))
        self._frame, self._descriptors = self._describe(first)
        self.grid = cell_grid(self._descriptors.shape)
        self._sources: list[Source] = []

    def remember(self, labels: Array) -> None:
        """Say what the newest frame's labels are."""
        newest = Source(self._descriptors, labels.astype(np.float32), self.grid)
        self._sources = [*self._sources[:1], *self._sources[1:][-_RECENT + 1 :], newest]

    def advance(self, image: Array) -> Array:
        if image.shape[:2] != self._shape:
            raise InputError(
                f"a frame is {image.shape[1]}x{image.shape[0]}, but the first is {self._shape[1]}x{self._shape[0]}"
            )
        before, (self._frame, self._descriptors) = self._frame, self._describe(image)
        self._networks.walk(self._frame, before)
        places = places_before(self._networks.flow()[0], self.grid.shape, self._size)
        self._sources = [source.carried(places) for source in self._sources]
        count, cells = (
            self._sources[0].labels.shape[2],
            np.ascontiguousarray(self.grid.reshape(-1, 2)[:, ::-1], np.int64),
        )
        numbered = [
            replace(source, labels=np.arange(len(cells)).reshape(self.grid.shape[:2]) + n * len(cells))
            for n, source in enumerate(self._sources)
        ]
        index, weights = attend(self._descriptors, numbered, cells, _RADIUS)
        table = np.concatenate([source.labels.reshape(-1, count) for source in self._sources])
        return np.asarray(
            sum(table[rank] * weight[:, None] for rank, weight in zip(index.T, weights.T, strict=True))
        ).reshape(*self.grid.shape[:2], count)

    def _describe(self, image: Array) -> tuple[Encoded, Array]:
        frame = self._networks.encode(resized(grey(image), self._size))
        return frame, frame.stacked(4, 8, 16)


class MaskFollower:
    def __init__(self, propagator: Propagator, mask: Array):
        """`mask` has one value for each object, and 0 for the background."""
        self._propagator, self._values, self._size = (
            propagator,
            np.union1d(mask, [0]).astype(mask.dtype),
            mask.shape[::-1],
        )
        if len(self._values) > MAX_LABELS + 1:
            raise InputError(f"the mask has {len(self._values) - 1} objects, and the limit is {MAX_LABELS}")
        cells = propagator.grid.shape[1::-1]
        propagator.remember(
            np.dstack(
                [
                    cv2.resize((mask == value).astype(np.float32), cells, interpolation=cv2.INTER_AREA)
                    for value in self._values
                ]
            )
        )

    def follow(self, image: Array) -> Array:
        scores = self._propagator.advance(image)
        self._propagator.remember(scores**2 / (scores**2).sum(-1, keepdims=True))  # else outlines blur frame by frame
        best, highest = np.zeros(self._size[::-1], self._values.dtype), np.full(self._size[::-1], -1.0, np.float32)
        for value, plane in zip(self._values, scores.transpose(2, 0, 1), strict=True):
            full = cv2.resize(plane, self._size)
            best[full > highest], highest = value, np.maximum(highest, full)
        return best


class KeypointFollower:
    def __init__(self, propagator: Propagator, points: Array, size: tuple[int, int]):
        """`points` is (N, 2), in the pixels of an image of `size`."""
        if len(points) > MAX_LABELS:
            raise InputError(f"there are {len(points)} keypoints, and the limit is {MAX_LABELS}")
        self._propagator, self._cell = propagator, np.divide(size, propagator.grid.shape[1::-1])
        propagator.remember(self._spots((points + 0.5) / self._cell - 0.5))

    def follow(self, image: Array) -> Array:
        """NaN for a keypoint that is hidden or has left."""
        scores, grid = self._propagator.advance(image), self._propagator.grid
        flat = scores.reshape(-1, scores.shape[2])
        near_peak = scores * self._spots(grid.reshape(-1, 2)[flat.argmax(0)]) ** 0.1
        places = np.einsum("hwl,hwc->lc", near_peak, grid) / (near_peak.sum((0, 1))[:, None] + 1e-9)
        places[flat.max(0) < _LOST] = np.nan
        self._propagator.remember(self._spots(places))
        return np.asarray((places + 0.5) * self._cell - 0.5)

    def _spots(self, places: Array) -> Array:
        grid = self._propagator.grid
        across, down = (
            np.exp(-((axis[:, None] - centres) ** 2) / (2 * _SPOT**2))
            for axis, centres in zip((grid[0, :, 0], grid[:, 0, 1]), places.T, strict=True)
        )
        return np.nan_to_num(down[:, None] * across).astype(np.float32)
