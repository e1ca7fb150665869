"""The table of tracks, and the only code that changes it.

In each frame the device predicts every row, the host starts, refreshes and ends rows, and the device corrects those
that were measured. `records.Track` describes the columns.
"""

from typing import Any

import numpy as np
import warp as wp

from ...arrays import Array
from ...engines.device import Mirror, Step
from ...kernels import RUN, Run, kernel
from ..camera import Camera
from ..detections import MIN_SIDE, UNKNOWN
from ..geometry.algebra import Pinhole, block_of, isotropic, project, translation_of, unproject, xy, xyz
from ..geometry.points import Region
from ..geometry.rows import Rows, row_of, rows_of
from ..geometry.sampling import area_of, box_around, centre_of, clipped, size_of
from ..objects.classes import class_numbers
from ..objects.measuring import Measuring
from ..objects.ranging import LONGEST_RANGING
from ..objects.records import CHOICE, COUNT, DUE, MOST_TARGETS, Box3, Motion, Shape, Target
from ..scene.buffers import SceneBuffers
from ..scene.state import LOST, Frame, Scene
from . import life_cycle
from .association import Matches
from .carrying import is_thin
from .estimates import FAIR_ADVANTAGE, report_of
from .filter import corrected, initial, predicted
from .records import CAPACITY, LOCATED, MOVING, NEVER, ROUGH, UNDECIDED, UNPLACED, Report, Track

_LAST_ID = 65535  # masks are published in 16 bits
_MOVER_LIFETIME = 0.7  # seconds for which a track that no detector has seen outlasts its last box
_MOVER_CREDIT = 0.3  # a measured motion counts as a box of this age
_MOVER_BOX_SHARE = 0.3  # of a new box around its motion, in its own box
_MOVER_SPEED = 0.8  # m/s, below which motion alone vouches for nothing
_SEEN_MOVING = 0.5  # the share of it under the moving mask, from which a measured motion counts double
_CONFIRMED, _MOST_EVIDENCE = 2, 4
_BRIDGED = 0.35  # seconds for which a still track that the detector passes over is reported
_LEAST_INSIDE = 0.25  # the share of its box that must be in the image
_PASSED = 0.5  # metres of depth, below which an object has gone by
_APPEARANCE_SHARE = 0.2  # of a new box's appearance, in the track's
_SMOOTHING, _JUMP = 0.15, 3.0  # seconds over which a position is averaged, unless it jumps by this many metres
_PERSISTENT, _SPEED_FLOOR = 0.35, 0.05  # the share of a measurement's variance, and the m/s, that never average out


class Table:
    def __init__(self, buffers: SceneBuffers, camera: Camera):
        self._buffers, self._camera, device = buffers, camera, buffers.device
        self.tracks, self.count = Mirror(device, CAPACITY, Track), Mirror(device, 1, int)
        self.appearances = device.zeros((CAPACITY, buffers.networks.buffers["left_stride8"].shape[3] // RUN), Run)
        self.labels: Array = np.full(CAPACITY, UNKNOWN, object)
        self.extent = self.last_id = 0  # no row from `extent` on is in use
        self._new = np.zeros(1, self.tracks.host.dtype)
        self._new[["missed", "uninspected", "detection", "moving"]] = NEVER, NEVER, -1, UNDECIDED
        self._new[["label", "moving_mask"]] = class_numbers(UNKNOWN)[1], np.nan
        self._new["since_ranged"] = NEVER

    def reset(self) -> None:
        """Forget everything but the ids already given out."""
        self.tracks.host["id"][: self.extent] = 0
        self.upload()

    def download(self) -> None:
        self.tracks.download(self.extent)

    @property
    def used(self) -> Array:
        """The host's copy of the rows up to the last one in use."""
        return self.tracks.host[: self.extent]

    def upload(self) -> None:
        self.tracks.upload(self.extent)
        used = np.flatnonzero(self.tracks.host["id"][: self.extent])
        self.count.host[0] = self.extent = int(used[-1]) + 1 if len(used) else 0
        self.count.upload()

    def predicting(self, carried: wp.array) -> Step:
        """`carried` has each track's box as the flow moved it, or zero."""
        buffers, cell = self._buffers, self._camera.width / self._buffers.grid[1]
        given = rows_of(self.count.array), buffers.camera, buffers.frame.array, buffers.scene.array
        return buffers.device.threads(_predict, CAPACITY, *given, cell, carried, self.tracks.array)

    def take_detections(self, matches: Matches) -> None:
        tracks, rows = self.tracks.host, matches.rows
        missed = tracks["missed"][: self.extent]
        missed[missed == NEVER] = 0
        self._refresh(rows[rows >= 0])
        rows[rows < 0] = self._start(int(np.count_nonzero(rows < 0)))
        tracks["box"][rows], tracks["detected"][rows] = matches.sightings["present"], 1
        tracks["kind"][rows], tracks["label"][rows] = matches.sightings["kind"], matches.sightings["label"]
        tracks["score"][rows], tracks["detection"][rows], self.labels[rows] = (
            matches.scores,
            matches.numbers,
            matches.labels,
        )

        used = self.used
        passed_over = np.flatnonzero((used["id"] > 0) & (used["unboxed"] > 0) & (used["in_view"] != NEVER))
        if len(passed_over):
            tracks["id"][
                passed_over[life_cycle.doubles(tracks[passed_over], tracks[rows[tracks["age"][rows] > 0]])]
            ] = 0

    def take_movers(self, boxes: Array) -> None:
        """Boxes around unexplained motion start tracks, and keep alive those that no detector sees."""
        boxes, tracks = boxes[boxes[:, 2] > boxes[:, 0]], self.tracks.host
        if not len(boxes):
            return
        used = np.flatnonzero(tracks["id"][: self.extent])
        found = life_cycle.movers_tracks(boxes, tracks[used])
        rows, known = used[found[found >= 0]], boxes[found >= 0]
        own = (tracks["detected"][rows] == 0) & (tracks["unboxed"][rows] > 0)
        rows, known = rows[own][::-1], known[own][::-1]  # where two boxes fall on one track, the larger is written last
        share = np.where(tracks["in_view"][rows] == NEVER, 1, _MOVER_BOX_SHARE)[:, None]
        tracks["box"][rows] += share * (known - tracks["box"][rows])
        self._refresh(rows)
        tracks["box"][self._start(int(np.count_nonzero(found == -1)))] = boxes[found == -1]

    def targeting(self, measuring: Measuring) -> Step:
        """Tells `measuring` what each chosen track expects."""
        given = measuring.rows, self._buffers.camera, measuring.choice.array, self.tracks.array
        return self._buffers.device.threads(_expect, MOST_TARGETS, *given, measuring.targets)

    def correcting(self, measuring: Measuring, appearances: wp.array, reports: wp.array) -> Step:
        """Takes in each target's measurement, and the `appearances` in the detector's boxes. Writes the `reports`."""
        buffers = self._buffers
        given: tuple[Any, ...] = measuring.rows, buffers.camera, buffers.frame.array, buffers.scene.array
        measured = measuring.targets, measuring.regions, measuring.cuboids, measuring.motions, measuring.head.moving
        changed = measuring.shapes, self.tracks.array, self.appearances, reports
        return buffers.device.threads(_correct, MOST_TARGETS, *given, *measured, appearances, *changed)

    def _refresh(self, rows: Array) -> None:
        tracks = self.tracks.host
        tracks["unboxed"][rows], tracks["missed"][rows] = 0, NEVER
        tracks["in_view"][rows] = np.maximum(tracks["in_view"][rows], 0)

    def _start(self, count: int) -> Array:
        """The rows of new tracks: the first free ones, and then those that have gone longest without a box."""
        if not count:
            return np.empty(0, int)
        tracks = self.tracks.host[: min(self.extent + count, CAPACITY)]
        rows = np.argsort(np.where(tracks["id"] > 0, -tracks["unboxed"], -np.inf), kind="stable")[:count]
        ids = (self.last_id + np.arange(count + self.extent)) % _LAST_ID + 1
        ids = ids[(ids[:, None] != tracks["id"]).all(1)][:count]
        tracks[rows], self.labels[rows] = self._new, UNKNOWN
        tracks["id"][rows], self.last_id, self.extent = ids, int(ids[-1]), max(self.extent, int(rows.max()) + 1)
        return rows


@wp.func
def _older(time: float, interval: float) -> float:
    return wp.where(time == NEVER, NEVER, time + interval)


@kernel
def _predict(
    rows: Rows,
    camera: Pinhole,
    frame: wp.array[Frame],
    scene: wp.array[Scene],
    cell_width: float,
    carried: wp.array[wp.vec4],
    tracks: wp.array[Track],
) -> None:
    """Moves each track into this frame. Its box follows its mask while that is in view, and else its velocity."""
    row = row_of(rows, wp.tid())
    if row < 0 or tracks[row].id == 0:
        return
    track = tracks[row]
    interval, step = (frame[0].interval, scene[0].previous_from_current)
    cuboid, rotation = track.cuboid, wp.transpose(block_of(step, 0))
    centre = rotation * (cuboid.centre + xyz(track.filter.state) * interval - translation_of(step))
    track.expected_box = track.box
    if track.placed != UNPLACED:
        was, now = project(camera, cuboid.centre), project(camera, centre)
        zoom = now[2] / was[2]
        track.expected_box = box_around(xy(now) + zoom * (centre_of(track.box) - xy(was)), zoom * size_of(track.box))
    passed = track.placed != UNPLACED and wp.min(centre[2], cuboid.centre[2]) < _PASSED
    if track.has_filter == 1:
        track.filter = predicted(track.filter, rotation, wp.transpose(cuboid.orientation)[2], interval, track.kind)
        track.persistent = rotation * track.persistent * wp.transpose(rotation)
    track.cuboid = Box3(centre, cuboid.size, rotation * cuboid.orientation)
    track.surface = rotation * (track.surface - translation_of(step))
    track.since_ranged = wp.where(scene[0].ego_source == LOST, NEVER, _older(track.since_ranged, interval))

    followed = carried[row][2] > carried[row][0]
    if not followed and not (track.has_filter == 1 and is_thin(track.box, cell_width)):
        track.in_view = NEVER
    track.box = wp.where(followed, carried[row], track.expected_box)
    inside = clipped(track.box, camera)
    if wp.min(size_of(inside)) < MIN_SIDE or area_of(inside) < _LEAST_INSIDE * area_of(track.box):
        track.in_view = NEVER
    track.expected_box = wp.where(passed, track.box, track.expected_box)
    track.age = track.age + interval
    track.unboxed = track.unboxed + interval
    track.unmeasured = track.unmeasured + interval
    track.missed = _older(track.missed, interval)
    track.in_view = _older(track.in_view, interval)
    track.uninspected = _older(track.uninspected, interval)
    track.detection = -1
    if track.detected == 1 and track.moving != MOVING and track.missed > _BRIDGED:
        track.in_view = NEVER
    lifetime = wp.where(track.detected == 1, frame[0].track_lifetime, wp.min(frame[0].track_lifetime, _MOVER_LIFETIME))
    if (passed and not followed) or track.unboxed > lifetime + 1.0e-4:
        track.id = 0
    tracks[row] = track


@kernel
def _expect(
    rows: Rows, camera: Pinhole, choice: wp.array[int], tracks: wp.array[Track], targets: wp.array[Target]
) -> None:
    n = row_of(rows, wp.tid())
    if n < 0:
        return
    row = choice[CHOICE + n]
    track, target = tracks[row], Target()
    target.row = row
    target.kind = track.kind
    target.box = clipped(track.box, camera)
    target.confirmed = int(track.unboxed == 0.0)
    for due in range(choice[DUE]):
        target.inspected += int(choice[CHOICE + choice[COUNT] + due] == n)
    target.in_view = track.in_view
    target.depth = wp.where(track.placed == LOCATED, track.cuboid.centre[2], 0.0)
    target.facing = wp.transpose(track.cuboid.orientation)[0]
    target.surface = track.surface
    target.since_ranged = track.since_ranged
    target.has_velocity = track.has_filter
    target.velocity = xyz(track.filter.state)
    target.yaw_rate = track.filter.state[3]
    target.moving = int(track.moving == MOVING)
    targets[n] = target


@wp.func
def _measured(before: Track, camera: Pinhole, shape: Shape, cuboid: Box3, motion: Motion, interval: float) -> Track:
    """The track after this frame's 3D box and motion, as far as there are any."""
    track = Track()
    track = before
    if cuboid.size[0] > 0.0:
        centre = cuboid.centre
        if track.has_filter == 1 and wp.length(centre - track.cuboid.centre) < _JUMP:
            centre = wp.lerp(centre, track.cuboid.centre, wp.exp(-interval / _SMOOTHING))
        track.placed = LOCATED
        track.cuboid = Box3(centre, cuboid.size, cuboid.orientation)
    elif track.placed != LOCATED and wp.isfinite(shape.depth):
        middle = centre_of(shape.box)
        track.placed = ROUGH
        track.cuboid = Box3(unproject(camera, middle[0], middle[1], shape.depth), wp.vec3(), wp.mat33())
    if motion.surface[2] > 0.0 and (track.since_ranged == NEVER or track.since_ranged > LONGEST_RANGING):
        track.surface = motion.surface
        track.since_ranged = 0.0
    if motion.measured == 1:
        if track.has_filter == 0:
            track.filter = initial(track.kind)
        track.has_filter = 1
        track.filter = corrected(track.filter, motion, wp.transpose(cuboid.orientation)[2], interval)
        track.unmeasured = 0.0
        track.persistent = _PERSISTENT * motion.covariance + isotropic(_SPEED_FLOOR * _SPEED_FLOOR)
    return track


@kernel
def _correct(
    rows: Rows,
    camera: Pinhole,
    frame: wp.array[Frame],
    scene: wp.array[Scene],
    targets: wp.array[Target],
    regions: wp.array[Region],
    cuboids: wp.array[Box3],
    motions: wp.array[Motion],
    moving_masks: wp.array[float],
    sighted: wp.array2d[Run],
    shapes: wp.array[Shape],
    tracks: wp.array[Track],
    appearances: wp.array2d[Run],
    reports: wp.array[Report],
) -> None:
    n = row_of(rows, wp.tid())
    if n < 0:
        return
    row, motion, report = targets[n].row, motions[n], Report()
    track = tracks[row]
    shown = regions[n].cells > 0.0
    if targets[n].inspected == 1:
        track.uninspected = 0.0
        track.moving_mask = moving_masks[n]
    if track.detection >= 0:
        for part in range(appearances.shape[1]):
            share = wp.where(track.has_appearance == 1, _APPEARANCE_SHARE, 1.0)
            appearances[row, part] = wp.lerp(appearances[row, part], sighted[track.detection, part], share)
        track.has_appearance = 1
    if shown:
        track = _measured(track, camera, shapes[n], cuboids[n], motion, frame[0].interval)
        report = report_of(track, camera, frame[0], scene[0], cuboids[n], motion)
        if cuboids[n].size[0] > 0.0 and report.tracked.has_velocity == 1:
            track.moving = report.tracked.moving
    else:
        track.in_view = NEVER
        track.box = track.expected_box
    if shown and track.detected == 0:  # only motion vouches for it
        if (
            report.single.moving == MOVING
            and wp.length(motion.velocity) > _MOVER_SPEED
            and motion.advantage > FAIR_ADVANTAGE
        ):
            track.evidence = wp.min(track.evidence + wp.where(track.moving_mask > _SEEN_MOVING, 2, 1), _MOST_EVIDENCE)
            track.unboxed = wp.min(track.unboxed, _MOVER_CREDIT)
        else:
            track.evidence = wp.max(track.evidence - 2, 0)
            track.id = wp.where(track.evidence > 0, track.id, 0)
        track.score = float(track.evidence) / float(_MOST_EVIDENCE + 1)
        shown = track.evidence >= _CONFIRMED
    report.id = wp.where(shown, track.id, 0)
    report.box = targets[n].box
    report.score = track.score
    report.age = track.age
    shapes[n].row = wp.where(shown, row, -1)
    tracks[row] = track
    reports[n] = report
