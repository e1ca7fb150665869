"""Scores for recordings that have no truth."""

import cv2
import numpy as np

from ..arrays import Array
from ..offline.attention import cell_grid
from ..perception.result import Result
from .formulas import Tally

_JITTER_WITHIN = 25.0  # metres. Farther velocities jump most, so a model that lost those would seem the steadier
_STEP = 2  # every second pixel is enough for a mean


def synthesis_error(image: Array, source: Array, flow: Array) -> Array:
    """How far each pixel of the grey `image` is from `source` at the pixel plus `flow`, where that is in view.

    Both lose their local mean first, so that a change of exposure does not count.
    """
    image, source = (
        plain - cv2.blur(plain, (15, 15)) for plain in (image.astype(np.float32), source.astype(np.float32))
    )
    error = np.abs(image[::_STEP, ::_STEP] - _at(source, flow))
    return np.asarray(error[np.isfinite(error)])


def cycle_failures(there: Array, back: Array) -> Array:
    """100 for each pixel that ends more than 1 px from its start after both flows, and 0 for the rest."""
    miss = np.linalg.norm(there[::_STEP, ::_STEP] + _at(back, there), axis=-1)
    return np.asarray(100.0 * (miss[np.isfinite(miss)] > 1))


def stereo_flow(disparity: Array) -> Array:
    return np.dstack([-disparity, np.zeros_like(disparity)])


def score_steadiness(tally: Tally, result: Result, previous: Result) -> None:
    """How much near velocities jump from frame to frame, and how often a track ends in mid-image."""
    before, camera = {found.id: found for found in previous.objects}, result.camera
    if result.ego_motion:
        rotation = result.ego_motion.previous_from_current[:3, :3]
        for found in result.objects:
            if found.position is None or found.position[2] > _JITTER_WITHIN:
                continue
            if found.velocity is not None and found.id in before and (earlier := before[found.id].velocity) is not None:
                tally.add("velocity_jitter", float(np.linalg.norm(rotation @ found.velocity - earlier)))
    ids = {found.id for found in result.objects}
    for found in before.values():
        if min(found.box[0], camera.width - found.box[2]) > 0.05 * camera.width:
            tally.add("track_breaks", 100.0 * (found.id not in ids))


def _at(values: Array, flow: Array) -> Array:
    places = np.nan_to_num(cell_grid(flow.shape) + flow, nan=-10)[::_STEP, ::_STEP].astype(np.float32)
    return cv2.remap(values, places[..., 0], places[..., 1], cv2.INTER_LINEAR, borderValue=(np.nan,) * 4)
