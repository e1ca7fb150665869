"""A detector's boxes, and the little geometry that boxes need."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from .camera import Camera
from .settings import Settings

UNKNOWN = "unknown"
MAX_DETECTIONS = 1000
_MIN_SIDE = 4.0
_DUPLICATE = 0.85


@dataclass(frozen=True)
class Detection:
    """`box` is x_min, y_min, x_max, y_max in left image pixels."""

    box: tuple[float, float, float, float]
    score: float = 1.0
    label: str = UNKNOWN


def areas(boxes: Array) -> Array:
    return np.asarray((boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1]))


def overlaps(first: Array, second: Array) -> Array:
    """Intersection over union of each box in `first` (N, 4) with each in `second` (M, 4)."""
    low, high = np.maximum(first[:, None, :2], second[:, :2]), np.minimum(first[:, None, 2:], second[:, 2:])
    shared = np.maximum(high - low, 0).prod(-1)
    return np.asarray(shared / np.maximum(areas(first)[:, None] + areas(second) - shared, 1e-9))


def clipped(boxes: Array, camera: Camera) -> Array:
    return np.clip(boxes, 0, (camera.width, camera.height) * 2)


def visible(boxes: Array) -> Array:
    """Which boxes are finite and large enough to hold anything."""
    return np.asarray((boxes[..., 2:] - boxes[..., :2] >= _MIN_SIDE).all(-1))


def repeated(boxes: Array, overlap: float) -> Array:
    """Which boxes share more than `overlap` with an earlier one."""
    return np.asarray(np.triu(overlaps(boxes, boxes) > overlap, 1).any(0))


def usable(detections: Sequence[Detection], camera: Camera, settings: Settings) -> list[Detection]:
    """The detections in image pixels and clipped, without the empty, the doubtful and duplicates."""
    ranked = sorted(
        (found for found in detections if found.score >= settings.min_score), key=lambda found: -found.score
    )
    raw = _in_image(np.array([found.box for found in ranked], float).reshape(-1, 4), camera, settings)
    boxes = clipped(raw, camera)
    index = np.flatnonzero(visible(boxes) & np.isfinite(raw).all(1))
    index = index[~repeated(boxes[index], _DUPLICATE)]
    return [Detection(tuple(boxes[i].tolist()), min(ranked[i].score, 1.0), ranked[i].label) for i in index]


def _in_image(boxes: Array, camera: Camera, settings: Settings) -> Array:
    """Undo the detector's resizing and padding."""
    theirs, ours = (
        np.array([settings.detector_width, settings.detector_height]),
        np.array([camera.width, camera.height]),
    )
    if not theirs.all():
        return boxes
    scale = theirs / ours if settings.detector_fit == "stretch" else np.full(2, (theirs / ours).min())
    padding = (theirs - ours * scale) / 2 * (settings.detector_fit == "letterbox")
    return np.asarray((boxes - np.tile(padding, 2)) / np.tile(scale, 2))
