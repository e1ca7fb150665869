"""A detector's boxes, and the little geometry that boxes need."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .camera import Camera
from .settings import Settings

UNKNOWN = "unknown"
MAX_DETECTIONS = 1000
MIN_SIDE = 4.0
_DUPLICATE = 0.85


@dataclass(frozen=True)
class Detection:
    """`box` is x_min, y_min, x_max, y_max in left image pixels."""

    box: tuple[float, float, float, float]
    score: float = 1.0
    label: str = UNKNOWN


def areas(boxes: Array) -> Array:
    return np.asarray((boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1]))


def intersections(first: Array, second: Array) -> Array:
    """The area that each box in `first` (N, 4) shares with each in `second` (M, 4)."""
    (x0, y0, x1, y1), (left, top, right, bottom) = first.T[:, :, None], second.T
    width, height = np.minimum(x1, right) - np.maximum(x0, left), np.minimum(y1, bottom) - np.maximum(y0, top)
    return np.asarray(np.maximum(width, 0) * np.maximum(height, 0))


def overlaps(first: Array, second: Array) -> Array:
    """The same as a share of their union."""
    shared = intersections(first, second)
    return np.asarray(shared / np.maximum(areas(first)[:, None] + areas(second) - shared, 1e-9))


def clipped(boxes: Array, camera: Camera) -> Array:
    return np.asarray(np.minimum(np.maximum(boxes, 0), (camera.width, camera.height) * 2))


def visible(boxes: Array) -> Array:
    """Which boxes are finite and large enough to hold anything."""
    return np.asarray((boxes[..., 2:] - boxes[..., :2] >= MIN_SIDE).all(-1))


def repeated(boxes: Array, overlap: float) -> Array:
    """Which boxes share more than `overlap` with an earlier one."""
    return np.asarray(np.triu(overlaps(boxes, boxes) > overlap, 1).any(0))


class Boxes(NamedTuple):
    """Detections as columns."""

    boxes: Array
    scores: Array
    labels: Array


def usable(detections: Sequence[Detection], camera: Camera, settings: Settings) -> Boxes:
    """In image pixels and clipped, without the empty, the doubtful and duplicates. The nearest come first."""
    given, scores, labels = (
        zip(*map(attrgetter("box", "score", "label"), detections), strict=True) if detections else [()] * 3
    )
    raw, sureness = _in_image(np.array(given, float).reshape(-1, 4), camera, settings), np.array(scores, float)
    boxes, index = clipped(raw, camera), np.argsort(-sureness, kind="stable")
    index = index[(visible(boxes) & np.isfinite(raw).all(1) & (sureness >= settings.min_score))[index]]
    index = index[~repeated(boxes[index], _DUPLICATE)]
    index = index[np.argsort(-boxes[index, 3], kind="stable")]
    return Boxes(boxes[index], np.minimum(sureness[index], 1), np.array(labels, object)[index])


def _in_image(boxes: Array, camera: Camera, settings: Settings) -> Array:
    """Undo the detector's resizing and padding."""
    if not (settings.detector_width and settings.detector_height):
        return boxes
    theirs, ours = np.array([(settings.detector_width, settings.detector_height), (camera.width, camera.height)])
    scale = theirs / ours if settings.detector_fit == "stretch" else np.full(2, (theirs / ours).min())
    padding = (theirs - ours * scale) / 2 * (settings.detector_fit == "letterbox")
    return np.asarray((boxes - np.tile(padding, 2)) / np.tile(scale, 2))
