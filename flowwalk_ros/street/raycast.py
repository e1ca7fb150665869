"""Casts a ray per pixel at solids of one kind: a tapered box, cut by an ellipsoid.

That one kind makes boxes, wedges, cylinders, balls and rounded car bodies. In its own axes a solid
spans -1 to 1, and y points down.
"""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Array, compiled, inlined
from .textures import SIDE

Vector = tuple[float, float, float]
SKY = -1
_NEAR = 0.2

SOLID = np.dtype(
    [
        ("half", "f8", 3),  # metres
        ("taper", "f8", 3),  # how far the top draws in: at the sides, the front, the back
        ("roundness", "f8", 3),  # inverse radii of the ellipsoid: 0 is flat along that axis, 1 fully round
        ("colour", "f8", 3),
        ("texture", "i8"),
        ("texels", "f8"),  # per metre
        ("contrast", "f8"),
        ("gloss", "f8"),  # share of the light that is mirrored
        ("holes", "f8"),  # the solid is open where its texture is below this
        ("picture", "i8"),  # the tile that it mirrors, or SKY for a soft skyline
        ("bulge", "f8"),  # of a glossy panel, which makes its reflections slide as a car's do
    ]
)


class Stage(NamedTuple):
    """A scene at one instant, as one camera sees it."""

    solids: Array  # of SOLID; the first is the ground
    solid_from_camera: Array  # (P, 4, 4)
    bounds: Array  # (P, 4): x_min, y_min, x_max, y_max, in pixels
    world_from_camera: Array
    shadows: Array  # (N, 6): x, z, cosine and sine of the heading, half width, half length
    atlas: Array
    light: Array  # the sun's direction in the world (3), ambient share, sky brightness, dappling, cloud tile


@inlined
def _apply(matrix: Array, v: Vector, w: float) -> Vector:
    return (
        matrix[0, 0] * v[0] + matrix[0, 1] * v[1] + matrix[0, 2] * v[2] + matrix[0, 3] * w,
        matrix[1, 0] * v[0] + matrix[1, 1] * v[1] + matrix[1, 2] * v[2] + matrix[1, 3] * w,
        matrix[2, 0] * v[0] + matrix[2, 1] * v[1] + matrix[2, 2] * v[2] + matrix[2, 3] * w,
    )


@inlined
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def _along(a: Vector, b: Vector, t: float) -> Vector:
    return a[0] + t * b[0], a[1] + t * b[1], a[2] + t * b[2]


@inlined
def _times(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inlined
def _unit(a: Vector) -> Vector:
    return _along((0.0, 0.0, 0.0), a, 1 / math.sqrt(_dot(a, a)))


@inlined
def _flatten(point: Vector, normal: Vector) -> tuple[float, float]:
    """Texture coordinates: the two axes that the surface faces least."""
    if abs(normal[1]) > max(abs(normal[0]), abs(normal[2])):
        return point[0], point[2]
    return (point[2] if abs(normal[0]) > abs(normal[2]) else point[0]), point[1]


@inlined
def _texel(atlas: Array, tile: int, u: float, v: float, level: int) -> float:
    side = SIDE >> level
    x, y = u * side / SIDE - 0.5, v * side / SIDE - 0.5
    column, row = math.floor(x), math.floor(y)
    x, y, start = x - column, y - row, 2 * (SIDE - side)
    left, right = start + (column & (side - 1)), start + ((column + 1) & (side - 1))
    top, bottom = row & (side - 1), (row + 1) & (side - 1)
    above = atlas[tile, top, left] * (1 - x) + atlas[tile, top, right] * x
    below = atlas[tile, bottom, left] * (1 - x) + atlas[tile, bottom, right] * x
    return float(above * (1 - y) + below * y)


@inlined
def _filtered(atlas: Array, tile: int, u: float, v: float, footprint: float) -> float:
    level = min(math.log2(max(footprint, 1.0)), 6.99)
    whole = int(level)
    fine = _texel(atlas, tile, u, v, whole)
    return fine + (_texel(atlas, tile, u, v, whole + 1) - fine) * (level - whole) if level else fine


@inlined
def _hit(solids: Array, poses: Array, atlas: Array, index: int, ray: Vector) -> tuple[float, Vector]:
    """The depth at which `ray` (with z = 1) enters a solid, or infinity, and the normal in its axes."""
    solid, pose = solids[index], poses[index]
    shrink = (1 / solid["half"][0], 1 / solid["half"][1], 1 / solid["half"][2])
    origin, step = _times((pose[0, 3], pose[1, 3], pose[2, 3]), shrink), _times(_apply(pose, ray, 0.0), shrink)
    side, front, back = solid["taper"][0] / 2, solid["taper"][1] / 2, solid["taper"][2] / 2
    enter, leave, normal = -math.inf, math.inf, (0.0, -1.0, 0.0)
    for x, y, z, limit in (
        (1.0, -side, 0.0, 1 - side),
        (-1.0, -side, 0.0, 1 - side),
        (0.0, 1.0, 0.0, 1.0),
        (0.0, -1.0, 0.0, 1.0),
        (0.0, -front, 1.0, 1 - front),
        (0.0, -back, -1.0, 1 - back),
    ):
        rate = _dot((x, y, z), step) + 1e-12
        crossing = (limit - _dot((x, y, z), origin)) / rate
        if rate > 0:
            leave = min(leave, crossing)
        elif crossing > enter:
            enter, normal = crossing, (x, y, z)
    radii = (solid["roundness"][0], solid["roundness"][1], solid["roundness"][2])
    if enter < leave and _dot(radii, radii) > 0:
        start, heading = _times(origin, radii), _times(step, radii)
        a, b = _dot(heading, heading), _dot(start, heading)
        root = b * b - a * (_dot(start, start) - 1)
        root = math.sqrt(root) if root > 0 else -math.inf
        leave = min(leave, (root - b) / a)
        if -(root + b) / a > enter:
            enter = -(root + b) / a
            normal = _times(_along(start, heading, enter), radii)
    normal = _times(normal, shrink)
    if not _NEAR < enter < leave:
        enter = math.inf
    elif solid["holes"] > -3:
        u, v = _flatten(_apply(pose, _along((0.0, 0.0, 0.0), ray, enter), 1.0), normal)
        if _texel(atlas, solid["texture"], u * solid["texels"], v * solid["texels"], 2) < solid["holes"]:
            enter = math.inf
    return enter, normal


@inlined
def _sky(stage: Stage, direction: Vector) -> Vector:
    x, y, z = _unit(direction)
    cloud = _texel(stage.atlas, int(stage.light[6]), 110 * math.atan2(x, z), 350 * y, 0)
    white = min(max(0.75 + 0.2 * cloud + y, 0.0), 1.0)
    return _along((0.0, 0.0, 0.0), _along((0.42, 0.6, 0.9), (0.53, 0.35, 0.07), white), stage.light[4])


@inlined
def _shadow(shadows: Array, x: float, z: float) -> float:
    lit = 1.0
    for n in range(len(shadows)):
        dx, dz = x - shadows[n, 0], z - shadows[n, 1]
        across = abs(dx * shadows[n, 2] - dz * shadows[n, 3]) - shadows[n, 4]
        ahead = abs(dx * shadows[n, 3] + dz * shadows[n, 2]) - shadows[n, 5]
        lit = min(lit, max(0.2, 0.55 + 2 * max(across, ahead)))
    return lit


@inlined
def _shade(stage: Stage, index: int, ray: Vector, depth: float, normal: Vector, focal: float) -> Vector:
    solid, pose, atlas, light = stage.solids[index], stage.solid_from_camera[index], stage.atlas, stage.light
    seen = _along((0.0, 0.0, 0.0), ray, depth)
    point, local_ray, normal = _apply(pose, seen, 1.0), _apply(pose, ray, 0.0), _unit(normal)
    u, v = _flatten(point, normal)
    u, v = u * solid["texels"] + 37 * index, v * solid["texels"]

    # A pixel's footprint is long on a slanted surface, so take several samples along it.
    narrow = depth / focal * solid["texels"]
    facing = _dot(normal, _unit(local_ray))
    du, dv = _flatten(_along(_unit(local_ray), normal, -facing), normal)
    stretch = 1 / max(abs(facing), 0.01)
    taps = min(int(stretch + 0.5), 4)
    spacing, pattern = narrow * stretch / taps, 0.0
    for tap in range(taps):
        offset = (tap - (taps - 1) / 2) * spacing
        pattern += _filtered(atlas, solid["texture"], u + du * offset, v + dv * offset, max(narrow, spacing))
    stain = _filtered(atlas, int(light[6]), u / 7.3 + v / 31, v / 7.3, narrow * stretch / 7.3)
    brightness = math.exp(solid["contrast"] * (pattern / taps + 0.5 * stain))

    bulge = _times(point, (1 / solid["half"][0], 1 / solid["half"][1], 1 / solid["half"][2]))
    normal = _unit(_along(normal, bulge, solid["bulge"])) if solid["gloss"] > 0 else normal
    turned = (
        _dot((pose[0, 0], pose[1, 0], pose[2, 0]), normal),
        _dot((pose[0, 1], pose[1, 1], pose[2, 1]), normal),
        _dot((pose[0, 2], pose[1, 2], pose[2, 2]), normal),
    )
    sun = max(_dot(_apply(stage.world_from_camera, turned, 0.0), (light[0], light[1], light[2])), 0.0)
    x, y, z = _apply(stage.world_from_camera, seen, 1.0)
    if y > -0.16:
        dapple = _filtered(atlas, int(light[6]) + 1, 9 * x, 9 * z, 9 * depth / focal * stretch)
        sun *= min(max(4 * (dapple - light[5]), 0.0), 1.0)
    if y > -0.02:
        brightness *= _shadow(stage.shadows, x, z)
    brightness *= light[3] + (1 - light[3]) * sun
    mirrored = 0.0
    if solid["gloss"] > 0:
        x, y, z = _unit(_apply(stage.world_from_camera, _along(ray, turned, -2 * _dot(ray, turned)), 0.0))
        skyline = _filtered(atlas, int(light[6]) + 2, 80 * math.atan2(x, z), 80 * y, 3 * depth / 20)
        mirrored = solid["gloss"] * min(max(0.15 + 0.12 * skyline + max(skyline - 4 * y - 1, 0.0), 0.0), 1.0)
        if solid["picture"] != SKY:
            shown = _filtered(atlas, solid["picture"], 220 * x, 220 * y - 120 * z, 0.5 + depth * solid["bulge"] / 2)
            strength = solid["gloss"] + 0.5 * (1 - abs(facing)) ** 4  # more at a grazing angle
            mirrored = strength * min(max(0.3 + 0.3 * shown - 0.5 * y, 0.0), 1.3)
    colour = (solid["colour"][0], solid["colour"][1], solid["colour"][2])
    return _along((mirrored, mirrored, mirrored), colour, brightness)


@compiled
def nearest_solids(stage: Stage, intrinsics: tuple[float, ...], width: int, height: int) -> tuple[Array, Array]:
    """Which solid each pixel's centre sees, and at what depth."""
    fx, fy, cx, cy, _ = intrinsics
    solids, poses, atlas = stage.solids, stage.solid_from_camera, stage.atlas
    nearest, depth = np.full((height, width), SKY, np.int32), np.full((height, width), np.inf)
    for index in range(len(solids)):
        left, top, right, bottom = stage.bounds[index]
        for row in range(top, bottom):
            for column in range(left, right):
                distance, _ = _hit(solids, poses, atlas, index, ((column - cx) / fx, (row - cy) / fy, 1.0))
                if distance < depth[row, column]:
                    nearest[row, column], depth[row, column] = index, distance
    return nearest, depth


@compiled
def paint(stage: Stage, intrinsics: tuple[float, ...], nearest: Array) -> Array:
    """The RGB image. Where solids meet, four rays are averaged."""
    fx, fy, cx, cy, _ = intrinsics
    solids, poses, atlas = stage.solids, stage.solid_from_camera, stage.atlas
    height, width = nearest.shape
    image = np.empty((height, width, 3), np.uint8)
    for row in range(height):
        for column in range(width):
            own = nearest[row, column]
            around = (
                own,
                nearest[max(row - 1, 0), column],
                nearest[min(row + 1, height - 1), column],
                nearest[row, max(column - 1, 0)],
                nearest[row, min(column + 1, width - 1)],
            )
            rays = 4 if min(around) != max(around) else 1
            total = (0.0, 0.0, 0.0)
            for sub in range(rays):
                dx, dy = ((0.125, 0.375), (0.375, -0.125), (-0.125, -0.375), (-0.375, 0.125))[sub]
                spread = 1.0 if rays > 1 else 0.0
                ray = ((column + dx * spread - cx) / fx, (row + dy * spread - cy) / fy, 1.0)
                best, depth, normal = SKY, math.inf, (0.0, 0.0, 0.0)
                for n in range(5):
                    if around[n] != SKY and (n == 0 or around[n] != own):
                        distance, facing = _hit(solids, poses, atlas, around[n], ray)
                        if distance < depth:
                            best, depth, normal = around[n], distance, facing
                if best == SKY:
                    colour = _sky(stage, _apply(stage.world_from_camera, ray, 0.0))
                else:
                    colour = _shade(stage, best, ray, depth, normal, fx)
                total = _along(total, colour, 255 / rays)
            for channel in range(3):
                image[row, column, channel] = min(total[channel] + 0.5, 255)
    return image
