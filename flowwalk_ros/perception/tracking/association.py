"""Which of a detector's boxes belongs to which track. The device scores every pair, and the host assigns them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import warp as wp
from scipy.optimize import linear_sum_assignment

from ...arrays import Array
from ...engines.device import Mirror, Step
from ...kernels import Run, block_sum, kernel
from ..detections import Boxes, overlaps
from ..geometry.algebra import Pinhole
from ..geometry.rows import Rows, row_of, rows_of
from ..geometry.sampling import area_of, cell_size, cells_of, centre_of, clipped, intersection, size_of
from ..objects.classes import UNKNOWN_KIND, class_numbers, is_vehicle
from ..objects.records import MOST_TARGETS
from ..scene.buffers import SceneBuffers
from .attention import total
from .propagation import Labels, Propagation, bounds_of
from .records import CAPACITY, NEVER, STILL, Sighting, Track

_MIN_AFFINITY = 0.25
_PARKED = 0.1  # the share of a still object under its moving mask, below which it counts as part of the world
_SUPERSEDED = 0.3  # the overlap with a newer box from which an older one starts no track
_SPREAD, _SPREAD_GROWTH = 0.4, 0.4  # of a box's place, in its own size; and more for each second that it is hidden
_NEARNESS, _LIKENESS = 0.3, 0.3  # the worth of being in the right place, and of also looking right there
_PART = 0.3  # the worth of lying wholly inside: a box shrinks to a part of itself as its object goes behind something
_VOTES = 0.5  # the worth of holding the track's propagated mask
_OTHER_LABEL, _OTHER_SORT = 0.8, 0.2  # detectors waver between car and truck, but do not take a person for either


class Matches(NamedTuple):
    """The detections that count in this frame."""

    numbers: Array  # their rows on the device
    rows: Array  # of their tracks; -1 for those that start one
    sightings: Array
    scores: Array
    labels: Array


class Association:
    def __init__(self, buffers: SceneBuffers, propagation: Propagation):
        self._buffers, self._propagation, device = buffers, propagation, buffers.device
        self.sightings, self.count = Mirror(device, MOST_TARGETS, Sighting), Mirror(device, 1, int)
        self._affinities = Mirror(device, MOST_TARGETS * CAPACITY, float)
        parts = propagation.descriptors.shape[2]
        self.appearances = device.zeros((MOST_TARGETS, parts), Run)  # the mean descriptor in each box
        self.occupied, self.detected = device.zeros(buffers.grid, int), device.zeros(buffers.grid, int)

    def upload(self, batches: Sequence[tuple[float, Boxes]]) -> None:
        """Batches come with their age, newest first. Beyond the table's size, the oldest boxes are left out."""
        self._ends, self._count = [0], 0
        self._scores, self._labels = np.empty(0), np.empty(0, object)
        for age, (boxes, scores, labels) in batches:
            rows = self.sightings.host[self._count : self._count + len(boxes)]
            rows["box"], rows["age"] = boxes[: len(rows)], age
            rows["kind"], rows["label"] = np.array([*map(class_numbers, labels[: len(rows)])], int).reshape(-1, 2).T
            self._scores, self._labels = np.append(self._scores, scores), np.append(self._labels, labels)
            self._count += len(rows)
            self._ends.append(self._count)
        self.count.host[0] = self._count
        self.sightings.upload(self._count)
        self.count.upload()

    def occupying(self, tracks: wp.array) -> Step:
        """Marks the cells where something may move, and those of the objects that the detector knows."""
        given = self._buffers.camera, self._propagation.labels, tracks, self.sightings.array, self.count.array
        return self._buffers.device.blocks(_occupy, self._buffers.grid[0], *given, self.occupied, self.detected)

    def describing(self) -> Step:
        given = rows_of(self.count.array), self._buffers.camera, self._propagation.descriptors, self.sightings.array
        return self._buffers.device.blocks(_describe, MOST_TARGETS, *given, self.appearances)

    def scoring(self, tracks: wp.array, count: wp.array, remembered: wp.array) -> Step:
        boxes: tuple[Any, ...] = rows_of(self.count.array), self._buffers.camera, self.sightings.array, self.appearances
        given = self._propagation.labels, tracks, count, remembered
        return self._buffers.device.blocks(_score, MOST_TARGETS, *boxes, *given, self._affinities.array)

    def download(self, tracks: int) -> None:
        self._tracks = tracks
        self.sightings.download(self._count)
        self._affinities.download(self._count * tracks)

    def assign(self) -> Matches | None:
        """None where the detector did not run. An older batch adds only what no newer one has."""
        if len(self._ends) == 1:
            return None
        sightings = self.sightings.host[: self._count]
        affinities = self._affinities.host[: self._count * self._tracks].reshape(self._count, self._tracks)
        boxes, rows = sightings["present"], np.full(self._count, -1)
        counts = boxes[:, 2] > boxes[:, 0]
        for start, end in zip(self._ends, self._ends[1:], strict=False):
            own, tracks = linear_sum_assignment(affinities[start:end], maximize=True)
            rows[start + own] = np.where(affinities[start + own, tracks] > 0, tracks, -1)
            if start:
                repeats = (overlaps(boxes[start:end], boxes[:start][counts[:start]]) > _SUPERSEDED).any(1)
                counts[start:end] &= np.where(rows[start:end] < 0, ~repeats, ~np.isin(rows[start:end], rows[:start]))
        numbers = np.flatnonzero(counts)
        return Matches(numbers, rows[numbers], sightings[numbers], self._scores[numbers], self._labels[numbers])


@kernel
def _occupy(
    camera: Pinhole,
    labels: Labels,
    tracks: wp.array[Track],
    sightings: wp.array[Sighting],
    count: wp.array[int],
    occupied: wp.array2d[int],
    detected: wp.array2d[int],
) -> None:
    y, lane = wp.tid()
    size = cell_size(occupied, camera)
    for x in range(lane, occupied.shape[1], wp.block_dim()):
        occupied[y, x] = 0
    for n in range(count[0]):
        box = sightings[n].present
        if box[1] < float(y + 1) * size[1] and box[3] > float(y) * size[1]:
            for x in range(lane, occupied.shape[1], wp.block_dim()):  # each lane keeps to its own cells
                occupied[y, x] = occupied[y, x] | int(box[0] < float(x + 1) * size[0] and box[2] > float(x) * size[0])
    for x in range(lane, occupied.shape[1], wp.block_dim()):
        row = labels.rows[y, x] - 1
        detected[y, x] = wp.where(row >= 0, tracks[wp.max(row, 0)].detected, 0)
        if row >= 0:
            occupied[y, x] = int(not (tracks[row].moving == STILL and tracks[row].moving_mask < _PARKED))


@kernel
def _describe(
    rows: Rows,
    camera: Pinhole,
    descriptors: wp.array3d[Run],
    sightings: wp.array[Sighting],
    appearances: wp.array2d[Run],
) -> None:
    block, lane = wp.tid()
    n = row_of(rows, block)
    if n < 0:
        return
    cells, energy = cells_of(sightings[n].present, descriptors[:, :, 0], camera), float(1.0e-12)
    for part in range(descriptors.shape[2]):
        summed = Run()
        for y in range(cells[1], cells[3]):
            for x in range(cells[0] + lane, cells[2], wp.block_dim()):
                summed += descriptors[y, x, part]
        summed = block_sum(summed)
        energy += wp.length_sq(summed)
        if lane == 0:
            appearances[n, part] = summed
    for part in range(wp.where(lane == 0, descriptors.shape[2], 0)):
        appearances[n, part] = appearances[n, part] / wp.sqrt(energy)


@wp.func
def _fit(box: wp.vec4, predicted: wp.vec4, spread: float, worth: float) -> float:
    size, shared = wp.max(size_of(predicted), wp.vec2(1.0)), area_of(intersection(box, predicted))
    own, other = wp.max(area_of(box), 1.0), size[0] * size[1]
    apart, ratio = (
        wp.length(centre_of(box) - centre_of(predicted)) / (wp.max(size) * spread),
        wp.max(box[3] - box[1], 1.0) / size[1],
    )
    alike = wp.min(ratio, 1.0 / ratio)
    overlap = wp.max(shared / (own + other - shared), _PART * shared / wp.min(own, other))
    return overlap + worth * wp.exp(-wp.min(apart * apart, 20.0)) * alike * alike


@wp.func
def _votes(labels: Labels, row: int, cells: wp.vec4i) -> float:
    """The track's cells in the box, over the geometric mean of both their areas."""
    shared, count = intersection(cells, bounds_of(labels, row)), int(0)
    for y in range(shared[1], shared[3]):
        for x in range(shared[0], shared[2]):
            count += int(labels.rows[y, x] == row + 1)
    return float(count) / wp.sqrt(float(wp.max(labels.counts[row], 1) * (cells[2] - cells[0]) * (cells[3] - cells[1])))


@kernel
def _score(
    rows: Rows,
    camera: Pinhole,
    sightings: wp.array[Sighting],
    appearances: wp.array2d[Run],
    labels: Labels,
    tracks: wp.array[Track],
    count: wp.array[int],
    remembered: wp.array2d[Run],
    affinities: wp.array[float],
) -> None:
    """A dense matrix of boxes by tracks, with 0 for a pair that cannot be."""
    block, lane = wp.tid()
    n = row_of(rows, block)
    if n < 0:
        return
    sighting = sightings[n]
    box, cells = sighting.present, cells_of(sighting.present, labels.rows, camera)
    for row in range(lane, count[0], wp.block_dim()):
        products, kind = Run(), tracks[row].kind
        for part in range(appearances.shape[1] * tracks[row].has_appearance):
            products += wp.cw_mul(appearances[n, part], remembered[row, part])
        worth = _NEARNESS + _LIKENESS * wp.max(total(products), 0.0)
        spread = _SPREAD + wp.where(tracks[row].in_view == NEVER, _SPREAD_GROWTH * tracks[row].unboxed, 0.0)
        # The flow may have carried a box off with whatever passed in front, so its velocity has a say too.
        carried, expected = clipped(tracks[row].box, camera), clipped(tracks[row].expected_box, camera)
        affinity = wp.max(_fit(box, carried, spread, worth), _fit(box, expected, spread, worth))
        affinity += _VOTES * _votes(labels, row, cells)
        if kind != UNKNOWN_KIND and sighting.kind != UNKNOWN_KIND and is_vehicle(kind) != is_vehicle(sighting.kind):
            affinity *= _OTHER_SORT
        elif tracks[row].label != sighting.label:
            affinity *= _OTHER_LABEL
        possible = tracks[row].id > 0 and box[2] > box[0] and affinity > _MIN_AFFINITY
        affinities[n * count[0] + row] = wp.where(possible, affinity, 0.0)
