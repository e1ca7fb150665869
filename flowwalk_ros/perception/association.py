"""Which of a detector's boxes belongs to which track."""

import math

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..arrays import Array, compiled
from .camera import Camera
from .cuboid import is_vehicle
from .detections import clipped, overlaps
from .track import Track

_MIN_AFFINITY = 0.25
_SAME_PLACE = 0.55


def associate(
    camera: Camera, tracks: list[Track], ids: Array, time: float, boxes: Array, looks: Array, labels: list[str]
) -> dict[int, Track]:
    """The track for each row of `boxes` that has one: by overlap, the vote of the propagated `ids`, and likeness."""
    if not (len(boxes) and tracks):
        return {}
    # The longer a track has been hidden, the farther from its prediction it may be.
    doubt = np.array([0.4 * (time - track.boxed) * (track.in_view_since is None) for track in tracks])
    remembered = np.array([looks[0] * 0 if track.descriptor is None else track.descriptor for track in tracks])
    likeness = 0.3 + 0.3 * (looks @ remembered.T).clip(0)
    # The flow may have carried a box off with whatever passed in front, so its velocity has a say too.
    carried = [track.box for track in tracks]
    expected = [track.box if track.expected_box is None else track.expected_box for track in tracks]
    affinity = _fits(boxes, clipped(np.array([carried, expected]), camera), doubt, likeness)
    affinity += 0.5 * _votes(ids, np.array([track.id for track in tracks]), boxes, camera.width, camera.height)

    # Detectors waver between car and truck, but do not take a person for either.
    names = [track.label for track in tracks]
    theirs, ours = (np.array([is_vehicle(name) for name in side], float) for side in (labels, names))
    unlike, same = np.abs(theirs[:, None] - ours) == 1, np.array(labels)[:, None] == np.array(names)
    affinity *= np.where(unlike, 0.2, np.where(same, 1, 0.8))
    affinity *= affinity > _MIN_AFFINITY
    pairs = zip(*linear_sum_assignment(affinity, maximize=True), strict=True)
    return {row: tracks[column] for row, column in pairs if affinity[row, column]}


def doubles(passed_over: list[Track], boxed: list[Track]) -> list[Track]:
    """Those of `passed_over` that sit where a track of `boxed` does. An object would else swap between two ids."""
    if not (passed_over and boxed):
        return []

    def same_object(first: Track, second: Track) -> bool:
        if first.position is None or second.position is None or first.label != second.label:
            return first.rigid and second.rigid
        return math.dist(first.position, second.position) < (3 if first.rigid else 0.6)

    close = overlaps(*(np.array([track.box for track in side]) for side in (passed_over, boxed))) > _SAME_PLACE
    return [passed_over[row] for row, column in np.argwhere(close) if same_object(passed_over[row], boxed[column])]


@compiled
def _fits(boxes: Array, predictions: Array, doubt: Array, likeness: Array) -> Array:
    """How well each box fits each track, by the better of its `predictions` (K, tracks, 4)."""
    fits = np.zeros(likeness.shape)
    for n in range(len(boxes)):
        x0, y0, x1, y1 = boxes[n]
        for kind, track in np.ndindex(predictions.shape[:2]):
            left, top, right, bottom = predictions[kind, track]
            width, height = max(right - left, 1.0), max(bottom - top, 1.0)
            shared = max(min(x1, right) - max(x0, left), 0.0) * max(min(y1, bottom) - max(y0, top), 0.0)
            own, other = max((x1 - x0) * (y1 - y0), 1.0), width * height
            apart = math.hypot(x0 + x1 - left - right, y0 + y1 - top - bottom) / 2
            ratio = max(y1 - y0, 1.0) / height
            nearness = (
                math.exp(-((apart / max(width, height) / (0.4 + doubt[track])) ** 2)) * min(ratio, 1 / ratio) ** 2
            )
            # A box shrinks to a part of itself as its object goes behind something.
            overlap = max(shared / (own + other - shared), 0.3 * shared / min(own, other))
            fits[n, track] = max(fits[n, track], overlap + nearness * likeness[n, track])
    return fits


@compiled
def _cells(box: Array, shape: tuple[int, ...], width: int, height: int) -> tuple[range, range]:
    """The rows and columns of a grid whose cells lie in `box`; at least one of each."""
    top, left = (
        min(max(round(box[1] * shape[0] / height), 0), shape[0] - 1),
        min(max(round(box[0] * shape[1] / width), 0), shape[1] - 1),
    )
    bottom, right = min(round(box[3] * shape[0] / height), shape[0]), min(round(box[2] * shape[1] / width), shape[1])
    return range(top, max(bottom, top + 1)), range(left, max(right, left + 1))


@compiled
def _votes(ids: Array, tracks: Array, boxes: Array, width: int, height: int) -> Array:
    """For each box and track: the cells with its id in the box, over the geometric mean of both their areas."""
    column_of, totals = np.full(max(tracks.max(), ids.max()) + 1, -1), np.zeros(len(tracks))
    for n in range(len(tracks)):
        column_of[tracks[n]] = n
    for number in ids.ravel():
        if column_of[number] >= 0:
            totals[column_of[number]] += 1
    votes = np.zeros((len(boxes), len(tracks)))
    for n in range(len(boxes)):
        rows, columns = _cells(boxes[n], ids.shape, width, height)
        for row in rows:
            for column in columns:
                track = column_of[ids[row, column]]
                if track >= 0:
                    votes[n, track] += (totals[track] * len(rows) * len(columns)) ** -0.5
    return votes


@compiled
def mean_descriptors(descriptors: Array, boxes: Array, width: int, height: int) -> Array:
    means = np.zeros((len(boxes), descriptors.shape[2]))
    for n in range(len(boxes)):
        rows, columns = _cells(boxes[n], descriptors.shape[:2], width, height)
        energy = 1e-12
        for channel in range(descriptors.shape[2]):
            for row in rows:
                for column in columns:
                    means[n, channel] += descriptors[row, column, channel]
            energy += means[n, channel] ** 2
        for channel in range(descriptors.shape[2]):
            means[n, channel] /= energy**0.5
    return means
