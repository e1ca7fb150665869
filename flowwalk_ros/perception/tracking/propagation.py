"""Label propagation (Bian et al., 2022): each cell takes the track of its best matches in several earlier frames."""

from typing import Any

import warp as wp

from ...engines.device import Mirror, Step
from ...kernels import RUN, Record, Run, kernel, reshaped
from ..geometry.algebra import Pinhole
from ..geometry.points import owner
from ..geometry.sampling import EMPTY, bilinear, cell_size
from ..objects.records import Target
from ..rig.clock import Ring
from ..scene.buffers import SceneBuffers
from ..scene.state import Scene
from .attention import NO_MATCH, TOP, Cells, Scores, attention_weights, keep_best, window
from .records import CAPACITY, ROW_BITS, Report, Track

_SOURCES, _SPACING = 3, 0.15  # earlier frames, and seconds between them: several bridge a short occlusion
_RADIUS = 1  # cells
_FRAMES, _PARITY, _SLOTS = 0, 1, 2  # the order holds the number of frames, which places are current, then the slots


@wp.struct
class Labels(Record):
    """This frame's propagated masks, at stride 8."""

    rows: wp.array2d[int]  # 1 more than each cell's track's row, or 0
    counts: wp.array[int]  # of each track's cells
    bounds: wp.array2d[int]  # around them


class Propagation:
    def __init__(self, buffers: SceneBuffers, tracks: wp.array):
        self._buffers, self._tracks, device = buffers, tracks, buffers.device
        self._encoded, slots = buffers.networks.buffers["left_stride8"], _SOURCES + 1
        self.ring, self._order = Ring(slots, spacing=_SPACING), Mirror(device, _SLOTS + slots, int)
        self._descriptors = device.zeros((slots, *buffers.grid, self._encoded.shape[3] // RUN), Run)
        self._masks = device.zeros((slots, *buffers.grid), int)  # ids over rows, since a row may be used again
        self._spans = device.zeros((slots, *buffers.grid), wp.vec2i)  # the lowest and highest of those in a window
        self._places = device.zeros((2, slots, *buffers.grid), wp.vec2)  # where each cell was in each source
        self.labels = Labels()
        self.labels.rows, self.labels.counts = device.zeros(buffers.grid, int), device.zeros(CAPACITY, int)
        self.labels.bounds = device.zeros((CAPACITY, 4), int)
        self.descriptors = device.zeros(self._descriptors.shape[1:], Run)  # this frame's

    def upload(self, stamp_ns: int) -> None:
        slots, order = self.ring.advance(stamp_ns)[0], self._order.host
        order[: _SLOTS + len(slots)] = [len(slots), 1 - order[_PARITY], *slots]
        self._order.upload()

    def steps(self, flow: wp.array) -> list[Step]:
        """`flow` is at stride 8."""
        buffers, device, values = self._buffers, self._buffers.device, self._encoded.size
        ring: tuple[Any, ...] = self._order.array, self._descriptors, self._masks, self._spans, self._places
        flat = reshaped(self._encoded, (values,)), reshaped(self.descriptors, (values,), float)
        given = buffers.camera, buffers.scene.array, self._tracks, flow, self.descriptors
        return [
            device.threads(_widen, values, *flat),
            device.threads(_clear, CAPACITY, self.labels),
            device.blocks(_span, buffers.grid[0], self._order.array, self._masks, self._spans),
            device.blocks(_propagate, buffers.grid[0], *given, *ring, self.labels),
        ]

    def remembering(self, claims: wp.array, targets: wp.array, reports: wp.array) -> Step:
        """The masks that this frame ends with become a source for later ones."""
        arguments = self._order.array, claims, targets, reports, self._masks
        return self._buffers.device.blocks(_remember, self._buffers.grid[0], *arguments)


@kernel
def _widen(source: wp.array[Any], target: wp.array[float]) -> None:
    n = wp.tid()
    target[n] = float(source[n])


for _precision in (wp.float32, wp.float16, wp.bfloat16):  # an engine's descriptors may have any of these
    wp.overload(_widen, [wp.array[_precision], wp.array[float]])


@kernel
def _clear(labels: Labels) -> None:
    row = wp.tid()
    labels.counts[row] = 0
    for side in range(4):
        labels.bounds[row, side] = EMPTY[side]


@kernel
def _span(order: wp.array[int], masks: wp.array3d[int], spans: wp.array3d[wp.vec2i]) -> None:
    """For the newest source."""
    y, lane = wp.tid()
    slot = order[_SLOTS + wp.min(order[_FRAMES] - 1, 1)]
    for x in range(lane, masks.shape[2], wp.block_dim()):
        lowest, highest = int(1 << 30), int(0)
        for row in range(-_RADIUS, _RADIUS + 1):
            for column in range(-_RADIUS, _RADIUS + 1):
                label = masks[
                    slot, wp.clamp(y + row, 0, masks.shape[1] - 1), wp.clamp(x + column, 0, masks.shape[2] - 1)
                ]
                lowest, highest = wp.min(lowest, label), wp.max(highest, label)
        spans[slot, y, x] = wp.vec2i(lowest, highest)


@wp.func
def _vote(scores: Scores, cells: Cells, masks: wp.array3d[int]) -> int:
    weights, labels, area = attention_weights(scores), Cells(), masks.shape[1] * masks.shape[2]
    for rank in range(TOP):
        labels[rank] = masks[cells[rank] // area, cells[rank] % area // masks.shape[2], cells[rank] % masks.shape[2]]
    winner, most, candidate = int(0), float(0.0), int(0)
    while candidate < TOP and most < 0.5:
        votes = float(0.0)
        for rank in range(TOP):
            votes += wp.where(labels[rank] == labels[candidate], weights[rank], 0.0)
        winner, most = wp.where(votes > most, labels[candidate], winner), wp.max(votes, most)
        candidate += 1
    return winner


@kernel
def _propagate(
    camera: Pinhole,
    scene: wp.array[Scene],
    tracks: wp.array[Track],
    flow: wp.array2d[wp.vec2],
    current: wp.array3d[Run],
    order: wp.array[int],
    descriptors: wp.array4d[Run],
    masks: wp.array3d[int],
    spans: wp.array3d[wp.vec2i],
    places: wp.array4d[wp.vec2],
    labels: Labels,
) -> None:
    y, lane = wp.tid()
    size, own, parity = cell_size(flow, camera), order[_SLOTS], order[_PARITY]
    frames = wp.where(scene[0].walked == 1, order[_FRAMES], 1)
    for x in range(lane, flow.shape[1], wp.block_dim()):
        before, lowest, label = wp.vec2(float(x), float(y)) + wp.cw_div(flow[y, x], size), int(1 << 30), int(0)
        for n in range(1, frames):
            slot = order[_SLOTS + n]
            place = wp.vec2(before)
            if n > 1:
                place = bilinear(places[1 - parity, slot], before[0], before[1])
            places[parity, slot, y, x] = place
            middle = window(flow.shape[0], flow.shape[1], place, 0)
            extremes = spans[slot, middle[1], middle[0]]
            lowest, label = wp.min(lowest, extremes[0]), wp.max(label, extremes[1])
        if lowest < label:  # only near an outline do the candidates differ
            scores, cells = Scores(NO_MATCH), Cells()
            for n in range(1, frames):
                slot = order[_SLOTS + n]
                scores, cells = keep_best(
                    scores, cells, current[y, x], descriptors[slot], slot, places[parity, slot, y, x], _RADIUS
                )
            label = _vote(scores, cells, masks)
        track = label & (CAPACITY - 1)
        alive = label > 0 and tracks[track].id == label >> ROW_BITS
        labels.rows[y, x] = wp.where(alive, track + 1, 0)
        masks[own, y, x] = 0
        for part in range(current.shape[2]):
            descriptors[own, y, x, part] = current[y, x, part]
        if alive:
            wp.atomic_add(labels.counts, track, 1)
            wp.atomic_min(labels.bounds, track, 0, x)
            wp.atomic_min(labels.bounds, track, 1, y)
            wp.atomic_max(labels.bounds, track, 2, x + 1)
            wp.atomic_max(labels.bounds, track, 3, y + 1)


@wp.func
def bounds_of(labels: Labels, row: int) -> wp.vec4i:
    return wp.vec4i(labels.bounds[row, 0], labels.bounds[row, 1], labels.bounds[row, 2], labels.bounds[row, 3])


@kernel
def _remember(
    order: wp.array[int],
    claims: wp.array2d[int],
    targets: wp.array[Target],
    reports: wp.array[Report],
    masks: wp.array3d[int],
) -> None:
    y, lane = wp.tid()
    factor = claims.shape[0] // masks.shape[1]
    for x in range(lane, masks.shape[2], wp.block_dim()):
        n = owner(claims[y * factor + factor // 2, x * factor + factor // 2]) - 1
        if n >= 0 and reports[n].id > 0:
            masks[order[_SLOTS], y, x] = reports[n].id << ROW_BITS | targets[n].row
