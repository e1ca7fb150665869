"""The host's decisions on whole columns of the table: which tracks are doubles, movers, or due a new mask.

Nothing here changes a track.
"""

import math

import numpy as np

from ...arrays import Array
from ..detections import areas, intersections, overlaps
from ..objects.classes import FIRST_VEHICLE
from .records import LOCATED, NEVER

_SAME_PLACE = 0.55  # overlap of two boxes
_SAME_VEHICLE, _SAME_OTHER = 3.0, 0.6  # metres between two centres
_COVERED = 0.4  # the share of the smaller of two boxes, from which a mover is no new thing
_PASSING = 4.0  # a mover this many times larger than a detected thing is passing in front of it
_NEW_MOVERS = 4  # in a frame


def doubles(passed_over: Array, boxed: Array) -> Array:
    """Which tracks of `passed_over` sit where one of `boxed` does. An object would else swap between two ids."""
    first, second = np.nonzero(overlaps(passed_over["box"], boxed["box"]) > _SAME_PLACE)
    if not len(first):
        return first
    own, other = passed_over[first], boxed[second]
    vehicle, apart = (
        own["kind"] >= FIRST_VEHICLE,
        np.linalg.norm(own["cuboid"]["centre"] - other["cuboid"]["centre"], axis=1),
    )
    comparable = (own["placed"] == LOCATED) & (other["placed"] == LOCATED) & (own["label"] == other["label"])
    near = apart < np.where(vehicle, _SAME_VEHICLE, _SAME_OTHER)
    return first[np.where(comparable, near, vehicle & (other["kind"] >= FIRST_VEHICLE))]


def movers_tracks(movers: Array, tracks: Array) -> Array:
    """For each box around unexplained motion, largest first: its row in `tracks`, -1 for a new thing, or else -2."""
    boxes = np.concatenate([tracks["box"], movers])
    own, others = areas(movers)[:, None], areas(boxes)
    covers = intersections(movers, boxes) > _COVERED * np.minimum(own, others)
    covers[:, : len(tracks)] &= (tracks["detected"] == 0) | (own < _PASSING * others[: len(tracks)])
    known, repeats = covers[:, : len(tracks)].any(1), np.tril(covers[:, len(tracks) :], -1).any(1)
    new = ~(known | repeats)
    best = (overlaps(movers, boxes) * covers)[:, : max(len(tracks), 1)].argmax(1)
    return np.where(known, best, np.where(new & (new.cumsum() <= _NEW_MOVERS), -1, -2))


def in_view(tracks: Array) -> Array:
    """Their rows, nearest first: those whose boxes reach lowest. What no detector has seen comes last."""
    rows = np.flatnonzero((tracks["id"] > 0) & (tracks["in_view"] != NEVER))
    return rows[np.lexsort((-tracks["box"][rows, 3], -tracks["detected"][rows]))]


def due(tracks: Array, rows: Array, mask_frames: int, batch: int) -> Array:
    """Which of `rows` the object network is to look at, in whole batches.

    It takes each track that has no velocity yet. The settled ones take turns, the oldest mask first.
    """
    if len(rows) <= batch:
        return np.arange(len(rows))
    waited, unmeasured = tracks["uninspected"][rows], (tracks["has_filter"] == 0) & (tracks["placed"] == LOCATED)
    urgent = (waited == NEVER) | (unmeasured | (tracks["in_view"] == 0))[rows]
    batches = math.ceil(max(len(rows) / mask_frames, int(np.count_nonzero(urgent))) / batch)
    return np.lexsort((-waited, ~urgent))[: batches * batch]
