"""The widest range of random scenes: crowded streets by day and night, gates, things at the lens, and rooms."""

import math
from dataclasses import replace

import numpy as np

from ..arrays import Array
from ..perception.camera import Camera, rigid
from .crowding import crowded
from .layouts import random_street
from .library import Library
from .scene import Arc, Body, Part, Scene
from .textures import BRICKS, CLOUD, GRAIN, KINDS, PANELS, VARIANTS
from .varied_props import VariedProps

_ROOMS = 0.2  # the share of scenes that are indoors


def varied_scene(camera: Camera, rng: np.random.Generator, atlas: Array, library: Library) -> Scene:
    """Meant to be seen for a moment around time 0. Indoors, the rig is narrower than `camera`."""
    props, between = VariedProps(rng, len(atlas), library), rng.uniform
    if between() < _ROOMS:
        return replace(_room(replace(camera, baseline=between(0.05, 0.25)), props, atlas), meshes=library.store)
    scene = random_street(camera, rng, atlas, props)
    scene = crowded(scene, rng, props) if between() < 0.75 else scene
    bodies, path, light = [*scene.bodies], scene.path, scene.light.copy()
    if between() < 0.12:
        gate = Arc(-between(0, 6), between(3, 14), math.pi / 2 + rng.normal(0, 0.25))
        bodies.append(Body(props.slats(between(4, 9)), gate))
    if between() < 0.3:
        bodies += _walkers(props, between(-5, 5), between(5, 20), int(rng.integers(1, 5)))
    if between() < 0.06:  # nearer than the least range, and keeping pace with the rig
        size, place = between(0.3, 1), rigid((0, path.heading, 0), (0, 0, 0))[::2, ::2] @ between((-0.6, 0.7), (0.6, 2))
        bodies.append(Body(props.clutter(size, -scene.mount[1, 3]), replace(path, x=place[0], z=place[1])))
    elif between() < 0.2:
        path = replace(path, speed=between(12, 28))
    if between() < 0.08:  # night
        light[3:5] = between(0.05, 0.2), between(0, 0.1)
    return replace(scene, bodies=bodies, path=path, light=light, meshes=library.store)


def _walkers(props: VariedProps, x: float, z: float, count: int) -> list[Body]:
    """A group, whose boxes overlap."""
    rng, heading, speed = props.rng, props.between(-math.pi, math.pi), props.between(0.8, 1.8) * props.rng.integers(2)
    arcs = [Arc(x + 0.7 * n, z + rng.normal(0, 0.6), heading + rng.normal(0, 0.3), speed) for n in range(count)]
    return [Body(props.person(0.3 * speed), arc, "person") for arc in arcs]


def _room(camera: Camera, props: VariedProps, atlas: Array) -> Scene:
    rng, between = props.rng, props.between
    left, right, back, height = -between(1, 5), between(1, 5), between(3, 12), between(2.4, 4)

    def surface(size: Array, centre: tuple[float, float, float], blank: float) -> Part:
        kind = int(rng.choice([GRAIN, BRICKS, PANELS, CLOUD]))
        finish = props.blank() if between() < blank else props.finish(kind, props.colour(0.3, 0.9, 0.3), 150, 0.2)
        return Part(centre, tuple(size), finish)

    x, y, z = 40 - 39 * np.eye(3)  # slabs, a metre thick along each axis
    shell = [surface(y, (0, 0.5, 0), 0.3), surface(y, (0, -height - 0.5, 0), 0.7), surface(z, (0, 0, back + 0.5), 0.6)]
    shell += [surface(x, (left - 0.5, 0, 0), 0.6), surface(x, (right + 0.5, 0, 0), 0.6)]
    bodies = [Body(shell)]
    for _ in range(rng.integers(8, 40)):
        place = Arc(between(left, right), between(1.5, back), float(rng.choice([0, between(-3, 3)])))
        if between() < 0.5:
            bodies.append(Body(props.clutter(between(0.3, 1.5), between(0, height) * between()), place))
        else:
            bodies.append(Body(_furniture(props), place))
    bodies += _walkers(props, between(left, right - 1), between(2.5, back), int(rng.integers(3)))
    path = Arc(0, 0, rng.normal(0, 0.45), between(0, 2), rng.normal(0, 0.4))
    mount = rigid(rng.normal((-0.1, 0, 0), (0.2, 0, 0.06)), (0, -between(0.4, 1.8), 0))
    lamp = rng.normal((0, -0.7, -0.5), 0.5)
    light = np.array(
        [*lamp / np.linalg.norm(lamp), between(0.4, 0.85), 1, -9, CLOUD * VARIANTS + rng.integers(VARIANTS - 2)]
    )
    return Scene(camera, path, mount, bodies, atlas, light, tuple(rng.normal(0, 0.02, 3)))


def _furniture(props: VariedProps) -> list[Part]:
    """A cupboard, or a table or shelves on four legs."""
    between = props.between
    width, height, depth = between((0.3, 0.4, 0.3), (1.8, 2, 0.9))
    patterned = props.finish(int(props.rng.integers(KINDS)), props.colour(), 250, 0.25)
    finish = replace(props.blank(), colour=props.colour(0.1, 1)) if between() < 0.4 else patterned
    if between() < 0.4:
        return [Part((0, -height / 2, 0), (width, height, depth), finish)]
    girth, levels = between(0.02, 0.07), np.linspace(height, 0.2, props.rng.integers(1, 6))
    legs = [
        Part((x * width, -height / 2, z * depth), (girth, height, girth), finish)
        for x in (-0.5, 0.5)
        for z in (-0.5, 0.5)
    ]
    return legs + [Part((0, -level, 0), (width, 0.03, depth), finish) for level in levels]
