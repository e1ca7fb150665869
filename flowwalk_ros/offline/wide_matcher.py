"""Flow beyond the walk's reach (Schuster et al., 2017): PatchMatch on the descriptors. Too slow to run live."""

import cv2
import numpy as np
import warp as wp
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import cKDTree

from ..arrays import Array
from ..engines.device import Device
from ..engines.networks import HostNetworks
from ..kernels import Run, kernel
from ..perception.rig.images import resized
from ..perception.tracking.attention import NO_MATCH, total
from .attention import as_runs, cell_grid

_SWEEPS = 8  # twice in each of four directions
_MIN_REGION = 12  # cells; smaller islands of matches are mostly wrong
_NEIGHBOURS = 25


def wide_flow(networks: HostNetworks, image: Array, other: Array) -> Array:
    """Dense flow from one grey image to the other."""
    device, described = networks.device, []
    for grey in (image, other):
        networks.encode(resized(grey, networks.size))
        described.append(as_runs(device, networks.descriptors(4, 8, 16)))
    source, target = described
    forward, backward = _patch_match(device, source, target, 1), _patch_match(device, target, source, 2)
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


def _patch_match(device: Device, source: wp.array, target: wp.array, seed: int) -> Array:
    """Each cell's offset to its best match anywhere in `target`, to a fraction of a cell."""
    rows, columns = source.shape[:2]
    offsets, flow = device.zeros((rows, columns), wp.vec2i), device.zeros((rows, columns), wp.vec2)
    # A good offset runs along a whole row or column in one sweep, so the threads of a sweep never meet.
    for sweep in range(_SWEEPS):
        given = source, target, sweep % 2, 1 - sweep // 2 % 2 * 2, seed * _SWEEPS + sweep
        device.run([device.threads(_sweep, columns if sweep % 2 else rows, *given, offsets)])
    device.run([device.blocks(_refine, rows, source, target, offsets, flow)])
    return device.fetch(flow)


@wp.func
def _similarity(source: wp.array3d[Run], target: wp.array3d[Run], cell: wp.vec2i, offset: wp.vec2i) -> float:
    x, y, products = cell[0] + offset[0], cell[1] + offset[1], Run()
    if x < 0 or x >= target.shape[1] or y < 0 or y >= target.shape[0]:
        return NO_MATCH
    for part in range(source.shape[2]):
        products += wp.cw_mul(source[cell[1], cell[0], part], target[y, x, part])
    return total(products)


@kernel
def _sweep(
    source: wp.array3d[Run],
    target: wp.array3d[Run],
    vertical: int,
    direction: int,
    seed: int,
    offsets: wp.array2d[wp.vec2i],
) -> None:
    """Each cell tries the offset of the one before it, and then random ones ever nearer to its best."""
    line, length, inherited = wp.tid(), source.shape[1 - vertical], wp.vec2i()
    random = wp.rand_init(seed, line)
    for n in range(length):
        along = wp.where(direction > 0, n, length - 1 - n)
        cell = wp.where(vertical == 1, wp.vec2i(line, along), wp.vec2i(along, line))
        best = offsets[cell[1], cell[0]]
        reach = source.shape[1]
        tried = wp.vec2i(inherited)
        highest = _similarity(source, target, cell, best)
        while reach > 0:
            score = _similarity(source, target, cell, tried)
            if score > highest:
                best = tried
                highest = score
            reach = reach // 2
            down = wp.min(reach, source.shape[0] // 2)
            tried = best + wp.vec2i(wp.randi(random, -reach, reach + 1), wp.randi(random, -down, down + 1))
        offsets[cell[1], cell[0]] = best
        inherited = best


@kernel
def _refine(
    source: wp.array3d[Run], target: wp.array3d[Run], offsets: wp.array2d[wp.vec2i], flow: wp.array2d[wp.vec2]
) -> None:
    """To the top of a parabola through the scores, along each axis."""
    y, lane = wp.tid()
    for x in range(lane, flow.shape[1], wp.block_dim()):
        cell, offset = wp.vec2i(x, y), offsets[y, x]
        score, refined = _similarity(source, target, cell, offset), wp.vec2(offset)
        for axis in range(2):
            before = _similarity(source, target, cell, offset - wp.vec2i(1 - axis, axis))
            after = _similarity(source, target, cell, offset + wp.vec2i(1 - axis, axis))
            bend = 2.0 * score - before - after
            if wp.min(before, after) > NO_MATCH and bend > 1.0e-6:
                refined[axis] += wp.clamp((after - before) / (2.0 * bend), -0.5, 0.5)
        flow[y, x] = refined
