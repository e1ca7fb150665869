"""Keeps identities: carries each track into the new frame, and matches boxes to tracks."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ..arrays import Array
from .association import associate, doubles, mean_descriptors
from .camera import Camera
from .carry import carry_box, find_again
from .detections import UNKNOWN, Detection, areas, clipped, overlaps, visible
from .movers import MAX_MOVERS
from .propagation import Source, cell_grid, places_before, propagate_ids
from .settings import Settings
from .track import Track

MAX_LATENESS = 1.5  # seconds for which flows are kept, to carry late boxes to the present
_SOURCE_SPACING, _SOURCES = 0.15, 3
_BRIDGED = 0.35  # seconds for which a track that the detector passes over is still reported
_LAST_ID = 65535
_THIN = 4  # cells of width, below which an upright thing may be missing from the flow
_THIN_REACH = 20  # pixels at the working size, within which it is then looked for


@dataclass(frozen=True)
class _Step:
    start: float
    end: float
    flow: Array  # from `end` back to `start`, on the descriptors' grid
    images: tuple[Array, Array]  # grey and at the working size, at `start` and `end`


class Tracker:
    def __init__(self, camera: Camera):
        self._camera, self._last_id = camera, 0
        self.reset()

    def reset(self) -> None:
        """Forget everything but the ids already given out."""
        self.tracks: list[Track] = []
        self.time = 0.0
        self._steps: deque[_Step] = deque()
        self._sources: list[tuple[float, Source]] = []
        self._camera_from_world = np.eye(4)
        self._ids: Array = np.zeros((1, 1), np.uint16)
        self._descriptors = self._image = self._ids

    def propagate(self, time: float, image: Array, descriptors: Array, flow: Array | None) -> Array:
        """Begin a frame. Returns the id that label propagation gives each cell. `flow` is None if it is not known."""
        size, shape = (self._camera.width, self._camera.height), descriptors.shape
        self._descriptors, self._ids = descriptors, np.zeros(shape[:2], np.uint16)
        before, self._image = self._image, image
        if flow is None:
            self._sources, self._steps = [], deque()
        else:
            coarse = cv2.resize(flow, shape[1::-1], interpolation=cv2.INTER_AREA)
            self._steps.append(_Step(self.time, time, coarse, (before, self._image)))
            while self._steps[0].end < time - MAX_LATENESS:
                self._steps.popleft()
            places = places_before(self._steps[-1].flow, shape, size)
            self._sources = [(when, source.carried(places)) for when, source in self._sources]
            if self.tracks:
                self._ids = propagate_ids(descriptors, [source for _, source in self._sources])
        self._interval, self.time = time - self.time, time
        return self._ids

    def predict(self, world_from_camera: Array, settings: Settings) -> None:
        """Move each box: with its propagated mask while that is in view, and by its velocity otherwise."""
        camera, before, kept = self._camera, self._camera_from_world, []
        self._camera_from_world = np.linalg.inv(world_from_camera)
        for track in self.tracks:
            track.predict(self._interval)
            track.expected_box = track.predicted_box(camera, before, self._camera_from_world, self._interval)
            box: Array | None = None
            if track.in_view_since is not None and track.velocity is not None and self._thin(track.box):
                box = track.expected_box
            elif track.in_view_since is not None and self._steps:
                carried, cells = carry_box(
                    track.box, self._steps[-1].flow, self._ids, track.id, camera.width, camera.height
                )
                small = areas(track.box) < 16 * camera.width * camera.height / self._ids.size
                if small and not cells:
                    carried, cells = carry_box(
                        track.box, self._steps[-1].flow, self._ids, 0, camera.width, camera.height
                    )
                box = self._checked(track.box, carried, self._steps[-1]) if cells else None
            if box is None:
                box, track.in_view_since = track.expected_box, None
            lifetime = settings.track_lifetime if track.detected else min(settings.track_lifetime, 0.7)
            if box is not None and self.time - track.boxed <= lifetime + 1e-6:
                track.box = box
                kept.append(track)
        self.tracks = kept

    def reaches(self, time: float) -> bool:
        """Whether boxes from `time` can be carried to the present."""
        return (self._steps[0].start if self._steps else self.time) - 1e-3 <= time <= self.time

    def match(self, detections: Sequence[Detection], time: float) -> None:
        """Take in the detector's answer for the frame at `time`, which may be past, or between two frames."""
        carried = [(found, self._to_present(np.array(found.box), time)) for found in detections]
        present = [(found, box) for found, box in carried if box is not None]
        boxes = np.array([box for _, box in present]).reshape(-1, 4)
        looks = mean_descriptors(self._descriptors, boxes, self._camera.width, self._camera.height)
        labels = [found.label for found, _ in present]
        pairs = associate(self._camera, self.tracks, self._ids, self.time, boxes, looks, labels)
        for track in self.tracks:
            track.missed = self.time if track.missed is None else track.missed
        for row, (found, box) in enumerate(present):
            track = pairs.get(row) or self._start(box)
            track.label, track.score, track.box, track.detected = found.label, found.score, box, True
            track.descriptor = looks[row] if track.descriptor is None else 0.8 * track.descriptor + 0.2 * looks[row]
            self._refresh(track)
        passed_over = [track for track in self.tracks if track.boxed < self.time and track.in_view_since is not None]
        gone = {track.id for track in doubles(passed_over, list(pairs.values()))}
        self.tracks = [track for track in self.tracks if track.id not in gone]

    def undetected_cells(self) -> Array:
        """True outside the propagated masks of all that the detector has seen."""
        free = np.ones(_LAST_ID + 1, bool)
        free[[track.id for track in self.tracks if track.detected]] = False
        return np.asarray(free[self._ids])

    def adopt(self, boxes: Array) -> None:
        """Take in boxes around unexplained motion. They start tracks, and keep alive those that no detector sees."""
        started = 0
        for box in boxes:
            others = np.array([track.box for track in self.tracks]).reshape(-1, 4)
            iou = overlaps(box[None], others)[0]
            covered = iou / (1 + iou) * (areas(box) + areas(others)) / np.minimum(areas(box), areas(others))
            if covered.max(initial=0) > 0.4:
                track = self.tracks[int(np.where(covered > 0.4, iou, 0).argmax())]
                if not track.detected and track.boxed < self.time:
                    track.box = 0.7 * track.box + 0.3 * box if track.in_view_since is not None else box
                    self._refresh(track)
            elif started < MAX_MOVERS:
                self._refresh(self._start(box))
                started += 1

    def in_view(self) -> list[Track]:
        """The tracks to measure in this frame, nearest first: those whose boxes reach lowest."""
        for track in self.tracks:
            passed_over = track.detected and not track.moving and self.time - (track.missed or self.time) > _BRIDGED
            inside = clipped(track.box, self._camera)
            if passed_over or not visible(inside) or areas(inside) < 0.25 * areas(track.box):
                track.in_view_since = None
        shown = (track for track in self.tracks if track.in_view_since is not None)
        return sorted(shown, key=lambda track: (not track.detected, -track.box[3]))

    def remember(self, instances: Array) -> None:
        """End a frame: its masks become a source for later ones."""
        shape = self._descriptors.shape
        labels = cv2.resize(instances, shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        if len(self._sources) > 1 and self._sources[0][0] - self._sources[1][0] < _SOURCE_SPACING:
            del self._sources[0]
        self._sources = [(self.time, Source(self._descriptors, labels, cell_grid(shape))), *self._sources][:_SOURCES]

    def _refresh(self, track: Track) -> None:
        track.boxed, track.missed = self.time, None
        track.in_view_since = self.time if track.in_view_since is None else track.in_view_since

    def _start(self, box: Array) -> Track:
        taken = {track.id for track in self.tracks}
        while (number := self._last_id % _LAST_ID + 1) in taken:
            self._last_id = number
        self._last_id = number
        self.tracks.append(Track(number, UNKNOWN, 0.0, box, self.time, self.time, detected=False))
        return self.tracks[-1]

    def _to_present(self, box: Array, time: float) -> Array | None:
        size = self._camera.width, self._camera.height
        for step in self._steps:
            if step.end > time + 1e-3:
                share = min((step.end - time) / (step.end - step.start), 1)
                carried, cells = carry_box(box, step.flow * np.float32(share), self._ids, 0, *size)
                if not cells:
                    return None
                box = self._checked(box, carried, step) if share > 0.99 else carried
        return box

    def _thin(self, box: Array) -> bool:
        width, height = box[2] - box[0], box[3] - box[1]
        return bool(width < _THIN * self._camera.width / self._ids.shape[1] and height > 1.5 * width)

    def _checked(self, box: Array, carried: Array, step: _Step) -> Array:
        if not self._thin(box):
            return carried
        scale = np.tile(np.divide(self._image.shape[::-1], (self._camera.width, self._camera.height)), 2)
        return np.asarray(find_again(box * scale, carried * scale, *step.images, _THIN_REACH) / scale)
