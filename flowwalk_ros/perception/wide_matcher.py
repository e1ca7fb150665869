"""Flow beyond the walk's reach (Schuster et al., 2017): PatchMatch on the descriptors. Too slow to run live."""

import cv2
import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import cKDTree

from ..arrays import Array, compiled, inlined
from .propagation import cell_grid

_ITERATIONS = 6
_MIN_REGION = 12  # cells; smaller islands of matches are mostly wrong
_NEIGHBOURS = 25


def wide_flow(image: Array, source: Array, target: Array) -> Array:
    """Dense flow on the grid of the grey `image`, from descriptor maps (h, w, C) that cover it and the other image."""
    forward, backward = _patch_match(source, target, 1), _patch_match(target, source, 2)
    grid = cell_grid(source.shape)
    returned = cv2.remap(backward, grid + forward, None, cv2.INTER_NEAREST)
    agreed = np.linalg.norm(forward + returned, axis=-1) < 1
    agreed &= np.linalg.norm(forward - cv2.medianBlur(np.dstack([forward, forward[..., 0]]), 5)[..., :2], axis=-1) < 1.5
    _, regions, stats, _ = cv2.connectedComponentsWithStats(agreed.astype(np.uint8), connectivity=4)
    agreed &= stats[regions, cv2.CC_STAT_AREA] >= _MIN_REGION
    if agreed.sum() < _NEIGHBOURS:
        return np.full((*image.shape, 2), np.nan, np.float32)
    guide = cv2.resize(image, source.shape[1::-1], interpolation=cv2.INTER_AREA)
    dense = interpolate(forward, agreed, guide) * np.divide(image.shape, source.shape[:2])[::-1]
    return cv2.resize(dense.astype(np.float32), image.shape[::-1])


def interpolate(flow: Array, known: Array, guide: Array) -> Array:
    """Edge-aware sparse to dense, after EpicFlow.

    Each cell joins the match that is nearest by a path which pays for crossing edges, and takes the
    affine motion of that match's neighbours.
    """
    index, brightness = np.arange(known.size).reshape(known.shape), guide.astype(float).ravel()
    starts = np.concatenate([index[:, :-1].ravel(), index[:-1].ravel()])
    ends = np.concatenate([index[:, 1:].ravel(), index[1:].ravel()])
    graph = coo_matrix((1 + 0.3 * np.abs(brightness[starts] - brightness[ends]), (starts, ends)), (known.size,) * 2)
    seeds, cells, values = np.flatnonzero(known), cell_grid(known.shape).reshape(-1, 2), flow.reshape(-1, 2)
    owners = dijkstra(graph.tocsr(), False, seeds, return_predecessors=True, min_only=True)[2]

    sparse = seeds[:: max(min(3, len(seeds) // _NEIGHBOURS), 1)]
    around = sparse[cKDTree(cells[sparse]).query(cells[seeds], _NEIGHBOURS)[1]]
    offsets, differences = cells[around] - cells[seeds, None], values[around] - values[seeds, None]
    alike = np.exp(-((np.linalg.norm(differences, axis=-1) / (1.5 + 0.3 * np.linalg.norm(offsets, axis=-1))) ** 2))
    design = np.concatenate([offsets, np.ones_like(offsets[..., :1])], -1)
    weighted = (design * alike[..., None]).transpose(0, 2, 1)
    affine = np.linalg.solve(weighted @ design + np.diag([4, 4, 0.5]), weighted @ differences)[
        np.searchsorted(seeds, owners)
    ]
    change = np.einsum("ni,nij->nj", cells - cells[owners], affine[:, :2]) + affine[:, 2]
    return np.asarray(values[owners] + change).reshape(flow.shape)


@inlined
def _similarity(source: Array, target: Array, row: int, column: int, x: int, y: int) -> float:
    if not (0 <= row + y < target.shape[0] and 0 <= column + x < target.shape[1]):
        return -9.0
    total = np.float32(0)
    for channel in range(source.shape[2]):
        total += source[row, column, channel] * target[row + y, column + x, channel]
    return float(total)


@compiled
def _patch_match(source: Array, target: Array, seed: int) -> Array:
    """Each cell's offset to its best match anywhere in `target`, to a fraction of a cell."""
    np.random.seed(seed)  # noqa: NPY002  (compiled code has its own generator)
    height, width, _ = source.shape
    offsets, scores = np.zeros((height, width, 2), np.int64), np.full((height, width), -9.0)
    for iteration in range(_ITERATIONS):
        step = 1 - 2 * (iteration % 2)
        for cell in range(height * width):
            row, column = divmod(cell if step > 0 else height * width - 1 - cell, width)
            reach = width
            for trial in range(13):
                r, c = (
                    min(max(row - step * (trial == 1), 0), height - 1),
                    min(max(column - step * (trial == 2), 0), width - 1),
                )
                x, y = offsets[r, c, 0], offsets[r, c, 1]
                if trial > 2:
                    reach = max(reach // 2, 1)
                    x += np.random.randint(-reach, reach + 1)  # noqa: NPY002
                    y += np.random.randint(-min(reach, height // 2), min(reach, height // 2) + 1)  # noqa: NPY002
                score = _similarity(source, target, row, column, x, y)
                if score > scores[row, column]:
                    scores[row, column], offsets[row, column, 0], offsets[row, column, 1] = score, x, y
    flow = offsets.astype(np.float32)
    for cell in range(height * width):
        row, column = divmod(cell, width)
        for axis in range(2):
            x, y = offsets[row, column, 0], offsets[row, column, 1]
            before = _similarity(source, target, row, column, x - 1 + axis, y - axis)
            after = _similarity(source, target, row, column, x + 1 - axis, y + axis)
            bend = 2 * scores[row, column] - before - after
            if min(before, after) > -9 and bend > 1e-6:
                flow[row, column, axis] += min(max((after - before) / (2 * bend), -0.5), 0.5)
    return flow
