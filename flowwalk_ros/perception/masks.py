"""From the head's crop for each box to one map of object ids."""

import math

import numpy as np

from ..arrays import Array, compiled, inlined
from ..engines.models import CROP_MARGIN, CROP_SIDE
from .sampling import at_pixel, bilinear

_THRESHOLD = -0.5  # below even odds, since an outline that is in doubt costs less drawn too wide
_NEARNESS = 10.0  # logits that an object gains over another by being e times nearer


@inlined
def _cell(pixel: float, low: float, high: float) -> float:
    """Where a pixel lies in the crop of a box from `low` to `high`."""
    return ((pixel + 0.5 - low) / (high - low) + CROP_MARGIN) / (1 + 2 * CROP_MARGIN) * CROP_SIDE - 0.5


@compiled
def typical_disparities(logits: Array, boxes: Array, disparity: Array, width: int, height: int) -> Array:
    """The mean under each mask, weighted by its logits."""
    typical = np.empty(len(boxes))
    for n in range(len(boxes)):
        x0, y0, x1, y1 = boxes[n]
        total = weight = 0.0
        for row in range(3, CROP_SIDE - 3, 2):
            for column in range(3, CROP_SIDE - 3, 2):
                x = x0 + (x1 - x0) * ((column + 0.5) / CROP_SIDE * (1 + 2 * CROP_MARGIN) - CROP_MARGIN)
                y = y0 + (y1 - y0) * ((row + 0.5) / CROP_SIDE * (1 + 2 * CROP_MARGIN) - CROP_MARGIN)
                share = max(logits[n, row, column], 1e-3)
                total, weight = total + share * at_pixel(disparity, x, y, width, height), weight + share
        typical[n] = max(total / weight, 0.1)
    return typical


@compiled
def paint_masks(
    logits: Array, boxes: Array, ids: Array, typical: Array, width: int, height: int
) -> tuple[Array, Array]:
    """The (H, W) map of `ids`, and the number of pixels that each object got.

    Where masks overlap, the nearer object wins. At about the same depth, the surer and smaller one does.
    """
    instances, owner = np.zeros((height, width), np.uint16), np.zeros(ids.max() + 1, np.int32)
    areas, rank, line = np.zeros(len(boxes), np.int64), np.empty(len(boxes)), np.empty(CROP_SIDE, np.float32)
    for n in range(len(boxes)):
        x0, y0, x1, y1 = boxes[n]
        owner[ids[n]], rank[n], crop = n, _NEARNESS * math.log(typical[n]) - math.log((x1 - x0) * (y1 - y0)), logits[n]
        for y in range(max(int(y0), 0), min(int(y1 + 0.5), height)):
            for column in range(CROP_SIDE):
                line[column] = bilinear(crop, column, _cell(y, y0, y1))
            for x in range(max(int(x0), 0), min(int(x1 + 0.5), width)):
                place = min(max(_cell(x, x0, x1), 0.0), CROP_SIDE - 1.001)
                logit = line[int(place)] + (line[int(place) + 1] - line[int(place)]) * (place - int(place))
                if logit <= _THRESHOLD:
                    continue
                if instances[y, x]:
                    rival = owner[instances[y, x]]
                    across, down = (
                        _cell(x, boxes[rival, 0], boxes[rival, 2]),
                        _cell(y, boxes[rival, 1], boxes[rival, 3]),
                    )
                    if logit + rank[n] <= bilinear(logits[rival], across, down) + rank[rival]:
                        continue
                    areas[rival] -= 1
                instances[y, x] = ids[n]
                areas[n] += 1
    return instances, areas
