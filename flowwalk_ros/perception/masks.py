"""From the head's crop for each box to one map of object ids."""

import numpy as np

from ..arrays import Array, compiled
from ..engines.models import CROP_MARGIN
from .sampling import at_pixel, bilinear


@compiled
def paint_masks(
    logits: Array, boxes: Array, ids: Array, disparity: Array, width: int, height: int
) -> tuple[Array, Array, Array]:
    """The (H, W) map of `ids`; each object's typical disparity; and the number of pixels that it got.

    A pixel that several masks claim goes to the object whose depth is most like its own, and to the
    nearer one where depth does not tell.
    """
    side, count = logits.shape[1], len(boxes)
    typical, areas = np.zeros(count), np.zeros(count, np.int64)
    for n in range(count):
        x0, y0, x1, y1 = boxes[n]
        total = weight = 1e-9
        for row in range(1, side, 2):
            for column in range(1, side, 2):
                if logits[n, row, column] > 0:
                    x = x0 + (x1 - x0) * ((column + 0.5) / side * (1 + 2 * CROP_MARGIN) - CROP_MARGIN)
                    y = y0 + (y1 - y0) * ((row + 0.5) / side * (1 + 2 * CROP_MARGIN) - CROP_MARGIN)
                    total += logits[n, row, column] * at_pixel(disparity, x, y, width, height)
                    weight += logits[n, row, column]
        typical[n] = total / weight if weight > 1e-6 else 0

    instances, owner = np.zeros((height, width), np.uint16), np.zeros(ids.max() + 1, np.int32)
    for n in range(count):
        owner[ids[n]] = n
        x0, y0, x1, y1 = boxes[n]
        crop, across, down = (
            logits[n],
            side / (1 + 2 * CROP_MARGIN) / (x1 - x0),
            side / (1 + 2 * CROP_MARGIN) / (y1 - y0),
        )
        middle = side * CROP_MARGIN / (1 + 2 * CROP_MARGIN) - 0.5
        line = np.empty(side, np.float32)
        for y in range(max(int(y0), 0), min(int(y1 + 0.5), height)):
            for column in range(side):
                line[column] = bilinear(crop, column, (y + 0.5 - y0) * down + middle)
            for x in range(max(int(x0), 0), min(int(x1 + 0.5), width)):
                place = min(max((x + 0.5 - x0) * across + middle, 0.0), side - 1.001)
                cell = int(place)
                if line[cell] + (line[cell + 1] - line[cell]) * (place - cell) <= 0:
                    continue
                if instances[y, x]:
                    rival, own = owner[instances[y, x]], at_pixel(disparity, x, y, width, height)
                    lead = abs(own - typical[rival]) - abs(own - typical[n]) + 0.2 * (typical[n] - typical[rival])
                    if lead <= 0:
                        continue
                    areas[rival] -= 1
                instances[y, x] = ids[n]
                areas[n] += 1
    return instances, typical, areas
