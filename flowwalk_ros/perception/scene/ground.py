"""The plane of the road, which says which way is up whatever the camera's tilt.

The plane n with n . X = 1 is linear in inverse depth, and is found by RANSAC on the lower half of the image.
"""

import math
from typing import Any

import warp as wp

from ...engines.device import Device, Step
from ...kernels import block_sum, kernel
from ..geometry.algebra import Pinhole, unproject, xyz
from .state import Scene

_ROWS, _COLUMNS = 14, 32  # of samples
_HYPOTHESES = 32
_DRAWS = 12  # in which a hypothesis must find three samples with depth
_TOLERANCE = 0.04  # of a sample's inverse depth
_LEAST_UPRIGHT = math.cos(math.radians(50))  # a plane that is tilted more is a wall
_MIN_SUPPORT = 0.12 * _ROWS * _COLUMNS


def ground_steps(device: Device, camera: Any, known: wp.array, scene: wp.array) -> list[Step]:
    samples, planes = device.zeros(_ROWS * _COLUMNS, wp.vec4), device.zeros(_HYPOTHESES, wp.vec4)
    return [
        device.threads(_sample, len(samples), camera, known, samples),
        device.blocks(_propose, _HYPOTHESES, samples, planes),
        device.blocks(_choose, 1, samples, planes, scene),
    ]


@kernel
def _sample(camera: Pinhole, known: wp.array2d[float], samples: wp.array[wp.vec4]) -> None:
    """Each is a ray, and then its inverse depth or NaN."""
    n = wp.tid()
    across, down = (float(n % _COLUMNS) + 0.5) / float(_COLUMNS), 0.5 + (float(n // _COLUMNS) + 0.5) / float(2 * _ROWS)
    disparity = known[int(down * float(known.shape[0])), int(across * float(known.shape[1]))]
    ray = unproject(camera, across * camera.width, down * camera.height, 1.0)
    samples[n] = wp.vec4(ray[0], ray[1], 1.0, disparity / camera.focal_baseline)


@wp.func
def _solved(products: wp.mat44) -> wp.vec3:
    """The least-squares plane, from the summed outer products of samples."""
    rays = wp.matrix_from_rows(xyz(products[0]), xyz(products[1]), xyz(products[2]))
    return wp.inverse(rays) * xyz(products[3])


@wp.func
def _refitted(samples: wp.array[wp.vec4], plane: wp.vec3, lane: int) -> wp.vec4:
    """The plane through the samples that lie on `plane`, and their number."""
    products = wp.mat44()
    for n in range(lane, samples.shape[0], wp.block_dim()):
        sample = samples[n]
        if wp.abs(wp.dot(plane, xyz(sample)) - sample[3]) < _TOLERANCE * sample[3]:
            products += wp.outer(sample, sample)
    products = block_sum(products)
    better = _solved(products)
    return wp.vec4(better[0], better[1], better[2], wp.where(_is_level(better), products[2, 2], 0.0))


@wp.func
def _is_level(plane: wp.vec3) -> bool:
    return plane[1] > _LEAST_UPRIGHT * wp.length(plane)


@kernel
def _propose(samples: wp.array[wp.vec4], planes: wp.array[wp.vec4]) -> None:
    hypothesis, lane = wp.tid()
    random, products, result = wp.rand_init(0, hypothesis), wp.mat44(), wp.vec4()  # seeded, so that replay repeats
    for _ in range(_DRAWS):
        sample = samples[wp.randi(random, 0, samples.shape[0])]
        if sample[3] > 0.0:
            products += wp.outer(sample, sample)
        if products[2, 2] == 3.0:
            break
    plane = _solved(products)
    if products[2, 2] == 3.0 and _is_level(plane):
        result = _refitted(samples, plane, lane)
    if lane == 0:
        planes[hypothesis] = result


@kernel
def _choose(samples: wp.array[wp.vec4], planes: wp.array[wp.vec4], scene: wp.array[Scene]) -> None:
    _block, lane = wp.tid()
    best = wp.vec4()
    for n in range(planes.shape[0]):
        if planes[n][3] > best[3]:
            best = planes[n]
    best = _refitted(samples, xyz(best), lane)
    axes, height = wp.identity(3, dtype=float), float(wp.nan)
    if best[3] > _MIN_SUPPORT:
        down, height = wp.normalize(xyz(best)), 1.0 / wp.length(xyz(best))
        right = wp.normalize(wp.cross(down, wp.vec3(0.0, 0.0, 1.0)))
        axes = wp.matrix_from_rows(right, down, wp.cross(right, down))
    if lane == 0:
        scene[0].ground_axes = axes
        scene[0].ground_height = height
