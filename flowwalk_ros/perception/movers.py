"""Finds things that move but have no box: motion that a still world does not explain."""

import math

import cv2
import numpy as np

from ..arrays import Array, compiled
from .camera import Camera
from .depth import Detail, Stereo
from .ground import Ground
from .observer import Walk
from .sampling import at_pixel, bilinear, still_pixel

MAX_MOVERS = 4  # new candidates in a frame
_MIN_CELLS = 5
_MIN_HEIGHT = 0.25  # metres above the road; shadows lie lower
_SIZES = (0.35, 16.0)  # metres across


def unexplained_motion(
    camera: Camera, stereo: Stereo, previous: Detail, walk: Walk, previous_from_current: Array
) -> Array:
    """True for each cell where the walk is sure, differs from a still world's flow, and fits better."""
    gain = _gain(
        stereo.known,
        stereo.detail[1][0],
        previous[1][0],
        walk.flow,
        walk.confidence,
        previous_from_current,
        camera.intrinsics,
        camera.width,
        camera.height,
    )
    return np.asarray((cv2.blur(gain, (3, 3)) > 0.12) & (gain != 0))


def mover_boxes(camera: Camera, stereo: Stereo, unexplained: Array, ground: Ground) -> Array:
    """A box (N, 4) around each patch of unexplained motion, grown over the surface that it lies on."""
    count, patches, stats, _ = cv2.connectedComponentsWithStats(unexplained.astype(np.uint8))
    large = [n for n in range(1, count) if stats[n, cv2.CC_STAT_AREA] >= _MIN_CELLS]
    if not large:
        return np.empty((0, 4))
    rows, columns = unexplained.shape
    grid = camera.resized(columns * 8, rows * 8)
    disparity = cv2.resize(stereo.disparity, (columns, rows), interpolation=cv2.INTER_NEAREST_EXACT)
    depth = camera.focal_baseline / np.maximum(disparity, 0.1)
    if ground.seen:
        x, y = (np.arange(columns) * 8 + 3.5 - grid.cx) / grid.fx, (np.arange(rows) * 8 + 3.5 - grid.cy) / grid.fy
        down = ground.axes[1]
        height = ground.height - depth * (down[0] * x + down[1] * y[:, None] + down[2])
        depth[(height < _MIN_HEIGHT) | (height > 4.5)] = np.nan
    boxes = []
    for n in sorted(large, key=lambda n: -stats[n, cv2.CC_STAT_AREA])[: 3 * MAX_MOVERS]:
        seeds = (patches == n) & np.isfinite(depth)
        if seeds.sum() < _MIN_CELLS:
            continue
        distance = np.median(depth[seeds])
        # Motion shows on textured parts only. The rest of the thing is beside them, at the same depth.
        reach = math.ceil(0.7 * grid.fx / 8 / distance)
        near = cv2.dilate(seeds.astype(np.uint8), np.ones((2 * reach + 1,) * 2, np.uint8))
        surface = (near > 0) & (np.abs(depth - distance) < 1 + 0.05 * distance)
        _, pieces = cv2.connectedComponents(surface.astype(np.uint8))
        main = np.bincount(pieces[seeds & surface], minlength=1).argmax()
        x0, y0, width, tall = cv2.boundingRect((pieces == main).astype(np.uint8))
        metres = 8 * distance / grid.fx
        if main and _SIZES[0] < width * metres < _SIZES[1] and tall * metres > _SIZES[0]:
            boxes.append((x0, y0, x0 + width, y0 + tall + ground.seen * _MIN_HEIGHT / metres))
    return np.array(boxes).reshape(-1, 4) * ((camera.width / columns, camera.height / rows) * 2)


@compiled
def _gain(
    known: Array,
    now: Array,
    before: Array,
    flow: Array,
    confidence: Array,
    motion: Array,
    intrinsics: tuple[float, ...],
    width: int,
    height: int,
) -> Array:
    """From -1 to 1: how much better the walk's flow fits each cell than a still world's. 0 where they agree."""
    rows, columns = confidence.shape
    gain, across, down = np.zeros((rows, columns), np.float32), flow[:, :, 0], flow[:, :, 1]
    for row in range(rows):
        for column in range(columns):
            x, y = (column + 0.5) * width / columns - 0.5, (row + 0.5) * height / rows - 0.5
            disparity = known[int((row + 0.5) * known.shape[0] / rows), int((column + 0.5) * known.shape[1] / columns)]
            if not (confidence[row, column] > 0.4 and disparity > 0):
                continue
            still_x, still_y, _ = still_pixel(motion, intrinsics, x, y, disparity)
            u, v = at_pixel(across, x, y, width, height), at_pixel(down, x, y, width, height)
            # A pixel of error in disparity changes a still point's flow by this share.
            allowed = width / 1200 + math.hypot(still_x - x, still_y - y) * (0.05 + 0.5 / disparity)
            if math.hypot(x + u - still_x, y + v - still_y) < allowed or not (
                0 < still_x < width and 0 < still_y < height
            ):
                continue
            walked = rested = 0.0
            for dy in (-1.5, 0.0, 1.5):
                for dx in (-1.5, 0.0, 1.5):
                    own = bilinear(now, x / 2 + dx, y / 2 + dy)
                    walked += abs(own - bilinear(before, (x + u) / 2 + dx, (y + v) / 2 + dy))
                    rested += abs(own - bilinear(before, still_x / 2 + dx, still_y / 2 + dy))
            gain[row, column] = (rested - walked) / (rested + walked + 6)
    return gain
