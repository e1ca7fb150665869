"""The tracker's top-k attention, for labels of any kind that the host holds."""

from dataclasses import dataclass

import cv2
import numpy as np
import warp as wp

from ..arrays import Array
from ..engines.device import Device
from ..kernels import RUN, Run, kernel
from ..perception.tracking.attention import NO_MATCH, TOP, Cells, Scores, attention_weights, keep_best


@dataclass(frozen=True)
class Source:
    """An earlier frame, on the same grid as the frame that is being labelled."""

    descriptors: wp.array  # as `as_runs` gives them
    labels: Array  # (H, W, L) scores
    places: Array  # (H, W, 2): where each cell of the newest frame was in this one

    def carried(self, places: Array) -> "Source":
        """The same source for a newer frame, whose cells were at `places` in the last."""
        moved = cv2.remap(self.places, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return Source(self.descriptors, self.labels, moved)


def cell_grid(shape: tuple[int, ...]) -> Array:
    return np.ascontiguousarray(np.indices(shape[:2], np.float32)[::-1].transpose(1, 2, 0))


def places_before(flow: Array, shape: tuple[int, ...], size: tuple[int, int]) -> Array:
    """Where each cell of a grid of `shape` came from, by a backward `flow` in pixels of an image of `size`."""
    coarse = cv2.resize(flow, (shape[1], shape[0]), interpolation=cv2.INTER_AREA)
    return np.asarray(cell_grid(shape) + coarse * np.array([shape[1] / size[0], shape[0] / size[1]], np.float32))


def as_runs(device: Device, descriptors: Array) -> wp.array:
    """Descriptors (H, W, C) of unit length on the device, filled up with zeros to whole runs."""
    padded = np.pad(descriptors.astype(np.float32), ((0, 0), (0, 0), (0, -descriptors.shape[2] % RUN)))
    return device.array(padded.reshape(*padded.shape[:2], -1, RUN), Run)


def attend(device: Device, descriptors: wp.array, sources: list[Source], radius: int) -> Array:
    """Each cell's scores (H, W, L): the weighted mean of those of its best matches."""
    shape = descriptors.shape[:2]
    scores, cells = device.array(np.full((*shape, TOP), NO_MATCH, np.float32), Scores), device.zeros(shape, Cells)
    for number, source in enumerate(sources):
        given = descriptors, source.descriptors, number, device.array(source.places, wp.vec2), radius
        device.run([device.blocks(_merge, shape[0], *given, int(number == len(sources) - 1), scores, cells)])
    table = np.concatenate([source.labels.reshape(-1, source.labels.shape[2]) for source in sources])
    weights, rows = device.fetch(scores), device.fetch(cells)
    return np.asarray(sum(table[rows[..., rank]] * weights[..., rank, None] for rank in range(TOP)))


@kernel
def _merge(
    target: wp.array3d[Run],
    source: wp.array3d[Run],
    number: int,
    places: wp.array2d[wp.vec2],
    radius: int,
    last: int,
    scores: wp.array2d[Scores],
    cells: wp.array2d[Cells],
) -> None:
    """After the `last` source, the scores become weights."""
    y, lane = wp.tid()
    for x in range(lane, target.shape[1], wp.block_dim()):
        best, found = keep_best(scores[y, x], cells[y, x], target[y, x], source, number, places[y, x], radius)
        if last == 1:
            best = attention_weights(best)
        scores[y, x] = best
        cells[y, x] = found
