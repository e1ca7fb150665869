"""Label propagation (Bian et al., 2022): L_t = K L_s, with K the top-k attention over several earlier frames."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ..arrays import Array, compiled
from .sampling import unsigned

_TEMPERATURE = 0.07
_TOP = 10


@dataclass(frozen=True)
class Source:
    """An earlier frame, on the same grid as the frame that is being labelled."""

    descriptors: Array  # (H, W, C), of unit length
    labels: Array  # (H, W) ids or (H, W, L) scores
    places: Array  # (H, W, 2): where each cell of the newest frame was in this one

    def carried(self, places: Array) -> "Source":
        """The same source for a newer frame, whose cells were at `places` in the last."""
        return Source(
            self.descriptors,
            self.labels,
            cv2.remap(self.places, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE),
        )


def cell_grid(shape: tuple[int, ...]) -> Array:
    return np.ascontiguousarray(np.indices(shape[:2], np.float32)[::-1].transpose(1, 2, 0))


def places_before(flow: Array, shape: tuple[int, ...], size: tuple[int, int]) -> Array:
    """Where each cell of a grid of `shape` came from, by a backward `flow` in pixels of an image of `size`."""
    coarse = cv2.resize(flow, (shape[1], shape[0]), interpolation=cv2.INTER_AREA)
    return np.asarray(cell_grid(shape) + coarse * np.array([shape[1] / size[0], shape[0] / size[1]], np.float32))


def attend(descriptors: Array, sources: list[Source], cells: Array, radius: int) -> tuple[Array, Array, Array]:
    """The sources' labels in one table. Then, for each of `cells` (N, 2: row, column), its best matches' rows in that
    table (N, k) and their weights (N, k).
    """
    scores, index = np.full((len(cells), _TOP), -9, np.float32), np.zeros((len(cells), _TOP), np.int32)
    for number, source in enumerate(sources):
        _keep_best(descriptors, source.descriptors, source.places, cells, radius, number, scores, index)
    weights = np.exp((scores - scores[:, :1]) / _TEMPERATURE)
    labels = np.concatenate([source.labels.reshape(-1, *source.labels.shape[2:]) for source in sources])
    return labels, index, weights / weights.sum(1, keepdims=True)


@compiled
def _keep_best(
    target: Array, source: Array, places: Array, cells: Array, radius: int, number: int, scores: Array, index: Array
) -> None:
    """Merge one source's window around each cell's place into the sorted lists `scores` and `index`."""
    height, width, channels = source.shape
    for n in range(len(cells)):
        row, column = cells[n, 0], cells[n, 1]
        x, y = places[row, column, 0], places[row, column, 1]
        middle, centre = min(max(round(y), 0), height - 1), min(max(round(x), 0), width - 1)
        for r in range(max(middle - radius, 0), min(middle + radius + 1, height)):
            for c in range(max(centre - radius, 0), min(centre + radius + 1, width)):
                score = np.float32(0)
                for channel in range(channels):
                    score += (
                        target[unsigned(row), unsigned(column), channel] * source[unsigned(r), unsigned(c), channel]
                    )
                # Among equal matches, the one that the flow points to wins.
                score -= np.float32(0.15 / radius * math.sqrt((r - y) ** 2 + (c - x) ** 2))
                rank = _TOP - 1
                if score > scores[n, rank]:
                    while rank and score > scores[n, rank - 1]:
                        scores[n, rank], index[n, rank] = scores[n, rank - 1], index[n, rank - 1]
                        rank -= 1
                    scores[n, rank], index[n, rank] = score, (number * height + r) * width + c


def propagate_ids(descriptors: Array, sources: list[Source]) -> Array:
    """Each cell's most likely id. Only cells that come from near an object are looked at."""
    near = np.zeros(descriptors.shape[:2], np.uint16)
    for source in sources:
        near |= cv2.remap(source.labels, source.places, None, cv2.INTER_NEAREST)
    cells = np.argwhere(cv2.dilate(near, np.ones((3, 3), np.uint8)))
    ids = np.zeros_like(near)
    if len(cells):
        labels, index, weights = attend(descriptors, sources, np.ascontiguousarray(cells), 1)
        ids[cells[:, 0], cells[:, 1]] = _vote(labels[index], weights)
    return ids


@compiled
def _vote(labels: Array, weights: Array) -> Array:
    winners = np.zeros(len(labels), np.uint16)
    for n in range(len(labels)):
        most = 0.0
        for i in range(_TOP):
            votes = 0.0
            for j in range(_TOP):
                votes += weights[n, j] * (labels[n, j] == labels[n, i])
            if votes > most:
                winners[n], most = labels[n, i], votes
    return winners
