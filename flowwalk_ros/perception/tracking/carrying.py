"""Moves boxes along the optical flow: each track's by one frame, and a late detector's from its own frame to now."""

from typing import Any

import warp as wp

from ...engines.device import Mirror, Step
from ...kernels import RUN, ByteRun, Record, Run, block_argmin, block_bounds, block_sum, kernel, run_at, windows
from ..geometry.algebra import Pinhole, xy, zw
from ..geometry.rows import Rows, row_of, rows_of
from ..geometry.sampling import EMPTY, area_of, box_around, cell_size, centre_of, including, size_of
from ..rig.clock import Ring
from ..scene.buffers import SceneBuffers
from ..scene.state import Scene
from .propagation import Labels, bounds_of
from .records import NEVER, Sighting, Track

MAX_LATENESS = 1.5  # seconds for which flows are kept
_SLOTS = 144  # that many seconds at 90 Hz
_SAME_TIME = 1e-3  # seconds
_MASK_REACH, _BOX_REACH = 0.55, 0.3  # of a box's size, around its centre, from which cells may come
_TOLERANCES = wp.constant(wp.vec4(1e4, 8.0, 3.0, 2.0))  # pixels, in each round of the robust fit
_ZOOM_PRIOR = 300.0  # pixels²: a few cells cannot show a zoom, so it is drawn towards 1
_MOST_ZOOM = 1.6
_SMALL = 16.0  # cells of area, below which a mask may be missing at stride 8
_THIN, _UPRIGHT = 4.0, 1.5  # cells of width and a ratio of height to that, beyond which the flow may miss a thing
_REACH_ACROSS, _REACH_DOWN = 20, 5  # pixels at the working size, within which it is then looked for
_TORSO = wp.constant(wp.vec4(0.3, 0.1, 0.7, 0.55))  # the part of its box that is compared: a walker's limbs swing


@wp.struct
class _History(Record):
    slots: wp.array[int]  # newest first
    ages: wp.array[float]  # likewise, and then NEVER
    flows: wp.array3d[wp.vec2]  # at stride 8, from each frame to the one before
    images: wp.array3d[ByteRun]  # the left ones, at the working size


class Carrying:
    def __init__(self, buffers: SceneBuffers):
        self._buffers, device, self._history = buffers, buffers.device, (history := _History())
        self.ring = Ring(_SLOTS, MAX_LATENESS)
        self._slots, self._ages = Mirror(device, _SLOTS, int), Mirror(device, _SLOTS + 1, float)
        self._images = device.empty((_SLOTS, *buffers.working_image.shape), wp.uint8)
        history.slots, history.ages, history.images = (
            self._slots.array,
            self._ages.array,
            windows(self._images, ByteRun),
        )
        history.flows, self.flow = device.empty((_SLOTS, *buffers.grid), wp.vec2), device.zeros(buffers.grid, wp.vec2)

    def upload(self, stamp_ns: int) -> float:
        """Returns the age of the oldest boxes that can be carried to this frame."""
        slots, ages = self.ring.advance(stamp_ns)
        self._slots.host[: len(slots)], self._ages.host[: len(ages) + 1] = slots, [*ages, NEVER]
        self._slots.upload(len(slots))
        self._ages.upload(len(ages) + 1)
        return ages[-1] + _SAME_TIME

    def recording(self) -> Step:
        """Keeps this frame's image, and its `flow` at stride 8."""
        buffers, image = self._buffers, windows(self._buffers.working_image, ByteRun)
        return buffers.device.blocks(_record, buffers.grid[0], buffers.flow, image, self._history, self.flow)

    def of_tracks(self, tracks: wp.array, count: wp.array, labels: Any, carried: wp.array) -> Step:
        given = self._buffers.camera, self._buffers.scene.array, self._history
        return self._buffers.device.blocks(_carry_tracks, len(tracks), rows_of(count), *given, labels, tracks, carried)

    def of_sightings(self, sightings: wp.array, count: wp.array, labels: Any) -> Step:
        given = self._buffers.camera, self._buffers.scene.array, self._history
        return self._buffers.device.blocks(_carry_sightings, len(sightings), rows_of(count), *given, labels, sightings)


@kernel
def _record(
    fine: wp.array2d[wp.vec2], image: wp.array2d[ByteRun], history: _History, flow: wp.array2d[wp.vec2]
) -> None:
    y, lane = wp.tid()
    slot, stride = history.slots[0], image.shape[0] // flow.shape[0]
    for x in range(lane, flow.shape[1], wp.block_dim()):
        mean = 0.25 * (
            fine[2 * y, 2 * x] + fine[2 * y, 2 * x + 1] + fine[2 * y + 1, 2 * x] + fine[2 * y + 1, 2 * x + 1]
        )
        flow[y, x] = mean
        history.flows[slot, y, x] = mean
    for row in range(y * stride, (y + 1) * stride):
        for x in range(lane * RUN, image.shape[1], wp.block_dim() * RUN):
            history.images[slot, row, x] = image[row, x]


@wp.func
def is_thin(box: wp.vec4, cell_width: float) -> bool:
    size = size_of(box)
    return size[0] < _THIN * cell_width and size[1] > _UPRIGHT * size[0]


@wp.func
def _carried(
    camera: Pinhole, box: wp.vec4, flow: wp.array2d[wp.vec2], share: float, labels: Labels, row: int, lane: int
) -> wp.vec4:
    """Where `box` is after a `share` of the flow, by a robust fit of a shift and a zoom; or zero.

    The cells that tell are those of the track in `row`. With row -1, they are those that come from the box's middle.
    """
    size, centre = cell_size(flow, camera), centre_of(box)
    reach = wp.max(size_of(box) * wp.where(row < 0, _BOX_REACH, _MASK_REACH), 0.6 * size)
    within = wp.vec4i(0, 0, flow.shape[1], flow.shape[0])
    if row >= 0:
        within = bounds_of(labels, row)
    zoom, shift, attempt = float(1.0), wp.vec2(centre), int(0)
    while attempt < 4:
        sums, moments, used = wp.vec4(), wp.vec3(), wp.vec4i(EMPTY)
        for y in range(within[1], within[3]):
            for x in range(within[0] + lane, within[2], wp.block_dim()):
                new = wp.cw_mul(wp.vec2(float(x) + 0.5, float(y) + 0.5), size) - centre
                old = new + share * flow[y, x]
                if wp.min(reach - wp.abs(old)) > 0.0 and (row < 0 or labels.rows[y, x] == row + 1):
                    weight = 1.0 / (1.0 + wp.length_sq((zoom * old + shift - centre - new) / _TOLERANCES[attempt]))
                    sums += weight * wp.vec4(old[0], old[1], new[0], new[1])
                    moments += weight * wp.vec3(1.0, wp.dot(old, old), wp.dot(old, new))
                    used = including(used, x, y)
        sums, moments, within = block_sum(sums), block_sum(moments), block_bounds(used)
        if not moments[0] > 0.0:
            return wp.vec4()
        was, now = xy(sums) / moments[0], zw(sums) / moments[0]
        spread, product = moments[1] - moments[0] * wp.dot(was, was), moments[2] - moments[0] * wp.dot(was, now)
        zoom = wp.clamp((product + _ZOOM_PRIOR) / (spread + _ZOOM_PRIOR), 1.0 / _MOST_ZOOM, _MOST_ZOOM)
        shift = centre + now - zoom * was
        attempt += 1
    return box_around(shift, zoom * size_of(box))


@wp.func
def _found_again(camera: Pinhole, box: wp.vec4, near: wp.vec4, history: _History, frame: int, lane: int) -> wp.vec4:
    """Shifts `near` to where the `frame`th newest image shows what a thin `box` held in the one before."""
    now, before = history.images[history.slots[frame]], history.images[history.slots[frame + 1]]
    if near[2] <= near[0] or not is_thin(box, camera.width / float(history.flows.shape[2])):
        return near
    scale = wp.vec2(float(now.shape[1] + RUN - 1) / camera.width, float(now.shape[0]) / camera.height)
    low = wp.cw_mul(xy(box) + wp.cw_mul(size_of(box), xy(_TORSO)), scale) + wp.vec2(0.5)
    high = wp.cw_mul(xy(box) + wp.cw_mul(size_of(box), zw(_TORSO)), scale) + wp.vec2(0.5)
    if (
        wp.min(low) < 0.0
        or wp.min(high - low) < 1.0
        or int(high[0]) >= now.shape[1] + RUN
        or int(high[1]) > now.shape[0]
    ):
        return near
    expected = wp.cw_mul(centre_of(near) - centre_of(box), scale)
    runs, best, lowest = 2 * _REACH_ACROSS // RUN + 1, wp.vec2(), float(wp.inf)
    for trial in range(lane, (2 * _REACH_DOWN + 1) * runs, wp.block_dim()):
        across = int(wp.rint(expected[0])) - _REACH_ACROSS + wp.min(trial % runs * RUN, 2 * _REACH_ACROSS + 1 - RUN)
        down, errors = int(wp.rint(expected[1])) - _REACH_DOWN + trial // runs, Run()
        for y in range(int(low[1]), int(high[1])):
            for x in range(int(low[0]), int(high[0])):
                start = wp.min(x, before.shape[1] - 1)
                difference = run_at(now, y + down, x + across) - Run(float(before[y, start][x - start]))
                errors += wp.cw_mul(difference, difference)
        if wp.min(errors) < lowest:
            best, lowest = wp.vec2(float(across + int(wp.argmin(errors))), float(down)), wp.min(errors)
    best = block_sum(wp.where(block_argmin(lowest, lane) == lane, best, wp.vec2()))
    return box_around(centre_of(box) + wp.cw_div(best, scale), size_of(near))


@kernel
def _carry_tracks(
    rows: Rows,
    camera: Pinhole,
    scene: wp.array[Scene],
    history: _History,
    labels: Labels,
    tracks: wp.array[Track],
    carried: wp.array[wp.vec4],
) -> None:
    """With its propagated mask. Zero for a track that has none, or that is thin and has a velocity to go by."""
    block, lane = wp.tid()
    row = row_of(rows, block)
    if row < 0:
        return
    box, flow, moved = tracks[row].box, history.flows[history.slots[0]], wp.vec4()
    size = cell_size(flow, camera)
    by_velocity = tracks[row].has_filter == 1 and is_thin(box, size[0])
    if tracks[row].id > 0 and tracks[row].in_view != NEVER and scene[0].walked == 1 and not by_velocity:
        for attempt in range(wp.where(area_of(box) < _SMALL * size[0] * size[1], 2, 1)):
            if moved[2] <= moved[0]:
                moved = _carried(camera, box, flow, 1.0, labels, wp.where(attempt == 0, row, -1), lane)
        moved = _found_again(camera, box, moved, history, 0, lane)
    if lane == 0:
        carried[row] = moved


@kernel
def _carry_sightings(
    rows: Rows,
    camera: Pinhole,
    scene: wp.array[Scene],
    history: _History,
    labels: Labels,
    sightings: wp.array[Sighting],
) -> None:
    """A box may come from between two frames, if its own was skipped."""
    block, lane = wp.tid()
    n = row_of(rows, block)
    if n < 0:
        return
    box = sightings[n].box
    age, frames = (sightings[n].age, int(0))
    while history.ages[frames + 1] != NEVER and history.ages[frames] < age - _SAME_TIME:
        frames += 1
    if frames > 0 and scene[0].walked == 0:
        box = wp.vec4()
    for frame in range(frames - 1, -1, -1):
        if box[2] > box[0]:
            share = wp.min((age - history.ages[frame]) / (history.ages[frame + 1] - history.ages[frame]), 1.0)
            moved = _carried(camera, box, history.flows[history.slots[frame]], share, labels, -1, lane)
            if share > 0.99:
                moved = _found_again(camera, box, moved, history, frame, lane)
            box = moved
    if lane == 0:
        sightings[n].present = box
