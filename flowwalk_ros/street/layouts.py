"""Whole scenes: the demo's street, and endless random ones."""

import math
from dataclasses import replace

import numpy as np

from ..arrays import Array
from ..perception.camera import Camera, rigid
from .props import Props
from .scene import Arc, Body, Part, Scene
from .textures import BRICKS, CLOUD, GRAIN, LEAVES, VARIANTS, procedural_atlas

DEMO_CAMERA = Camera(1216, 384, 760.0, 760.0, 607.5, 172.0, 0.6)


def demo_street(camera: Camera = DEMO_CAMERA, seed: int = 3) -> Scene:
    """Six seconds in town: a car ahead, oncoming traffic, a cyclist, a walker and parked cars."""
    atlas = procedural_atlas()
    props = Props(np.random.default_rng(seed), len(atlas))
    bodies = [
        *_scenery(props, left=-7.6, right=6.2, reach=130, built_up=0.9),
        Body(props.vehicle("car", (0.75, 0.12, 0.1)), Arc(-0.2, 12, 0, 7.0), "car"),
        Body(props.vehicle("van", (0.9, 0.9, 0.88)), Arc(-3.5, 42, math.pi, 6.0), "car"),
        Body(props.vehicle("car", (0.15, 0.35, 0.8)), Arc(-3.4, 76, math.pi, 8.0), "car"),
        Body(props.cyclist(), Arc(2.6, 13, 0, 4.8), "bicycle"),
        Body(props.person(0.35), Arc(-4.6, 15, -math.pi / 2, 1.5), "person"),
        *(Body(props.vehicle(), Arc(5.0, z), "car") for z in (11, 24, 38, 55)),
        *(Body(props.vehicle(), Arc(-6.4, z, math.pi), "car") for z in (41, 60)),
    ]
    light = np.array([-0.45, -0.75, -0.48, 0.55, 1.0, -1.3, CLOUD * VARIANTS])
    mount = rigid((0, 0, 0), (0, -1.6, 0))
    return Scene(camera, Arc(speed=6.0, yaw_rate=0.004), mount, bodies, atlas, light, (0.003, 0.002, 0.002))


def busy_street(camera: Camera, count: int) -> Scene:
    """A wide road with `count` road users in view, for timing: up to six cars, and then walkers."""
    demo, rng = demo_street(camera), np.random.default_rng(1)
    props = Props(rng, len(demo.atlas))
    bodies = _scenery(props, left=-22, right=22, reach=130, built_up=0.9)
    arcs = Arc(-3.5, 34, math.pi, 6), Arc(0.3, 29, 0, 7), Arc(7.5, 15), Arc(7.5, 28, 0, 8), Arc(-10, 29), Arc(-17, 33)
    bodies += [Body(props.vehicle(), arc, "car") for arc in arcs[:count]]
    for bearing in np.linspace(-0.55, 0.3, max(count - len(arcs), 0)):
        z = rng.uniform(15, 21)
        bodies.append(Body(props.person(0.3), Arc(bearing * z, z + 3, rng.uniform(-3, 3), 1.3), "person"))
    return replace(demo, bodies=bodies)


def random_street(camera: Camera, rng: np.random.Generator, atlas: Array, props: Props | None = None) -> Scene:
    """Anything from a motorway to a cluttered yard, meant to be seen for a moment around time 0."""
    props, between = props or Props(rng, len(atlas)), rng.uniform
    left, right = -between(2, 12), between(2, 8)
    bodies = _scenery(props, left, right, reach=between(60, 130), built_up=between(0, 1.2))
    taken = [(0.0, 0.0, 2.0)]
    for _ in range(rng.integers(6, 22)):
        body = _road_user(props, left, right)
        radius = body.extent[1, ::2].mean()
        if all(math.hypot(body.arc.x - x, body.arc.z - z) > radius + other for x, z, other in taken):
            taken.append((body.arc.x, body.arc.z, radius))
            bodies.append(body)
    yard = between() < 0.2
    for _ in range(rng.integers(15, 45) if yard else rng.integers(3)):
        z = between(3.5, 22)
        arc = Arc(between(-0.9, 0.9) * z, z, between(-3, 3), between(0, 8) * rng.integers(2), rng.normal(0, 0.3))
        bodies.append(Body(props.clutter(z * between(0.1, 0.6), between(0, 1.5 + 0.25 * z)), arc))
    speed = 0 if between() < 0.15 else between(0, 6 if yard else 18)
    path = Arc(0, 0, rng.normal(0, 0.5 if between() < 0.25 else 0.06), speed, rng.normal(0, 0.4) * between() ** 2)
    mount = rigid(rng.normal(0, 0.12 if yard else 0.02, 3), (0, -between(1.0, 2.1), 0))
    sun = np.array([rng.normal(), -between(0.5, 2), rng.normal()])
    shine = between(0.25, 0.8), between(0.7, 2), between(-2.5, 0.5), CLOUD * VARIANTS + rng.integers(VARIANTS - 2)
    light = np.array([*sun / np.linalg.norm(sun), *shine])
    return Scene(camera, path, mount, bodies, atlas, light, tuple(rng.normal(0, 0.012, 3)))


def _road_user(props: Props, left: float, right: float) -> Body:
    rng, between = props.rng, props.between
    kind = str(rng.choice(["car", "van", "truck", "person", "bicycle"], p=[0.6, 0.1, 0.04, 0.16, 0.1]))
    x, z, moves = between(left, right), 3 + 52 * between() ** 1.7, between() < 0.6
    heading = between(-math.pi, math.pi)
    if kind != "person" and between() < 0.75:
        heading = rng.choice([0, math.pi]) + rng.normal(0, 0.06)
        x = x if moves else rng.choice([left + 1, right - 1]) + rng.normal(0, 0.2)
    top_speed = {"person": 2.5, "bicycle": 8}.get(kind, 16)
    arc = Arc(x, z, heading, moves * between(0.15, 1) * top_speed, moves * rng.normal(0, 0.4) * between())
    if kind == "person":
        return Body(props.person(0.4 * moves), arc, kind)
    if kind == "bicycle":
        return Body(props.cyclist(0.2 * moves), arc, kind)
    return Body(props.vehicle(kind), arc, "car" if kind == "van" else kind)


def _scenery(props: Props, left: float, right: float, reach: float, built_up: float) -> list[Body]:
    rng, between = props.rng, props.between
    grey = between(0.3, 0.6)
    ground = [Part((0, 0.5, 0), (900, 1, 900), props.finish(GRAIN, (grey, grey, grey * 1.04), 55, 0.1, 0.15))]
    paint = props.finish(GRAIN, (0.95, 0.95, 0.92), 60, 0.08, 0)
    lane = (left + right) / 2 - 1
    ground += [Part((lane, 0, z), (0.14, 0.004, 3), paint) for z in np.arange(between(-6, 0), reach, 8)]
    bodies = [Body(ground)]
    for edge, outward in ((left, -1), (right, 1)):
        width = between(2, 4)
        paving = props.finish(int(rng.choice([BRICKS, GRAIN])), props.colour(0.45, 0.7, 0.12), 60, 0.15, 0.2)
        grass = props.finish(LEAVES, (0.3, 0.42, 0.2), 80, 0.3, 0.3)
        ground.append(Part((edge + outward * width / 2, 0, 0), (width, 0.24, 500), paving))
        ground.append(Part((edge + outward * (width + 40), 0, 0), (80, 0.2, 500), grass))
        z = between(-12, 0)
        while z < reach:
            length = between(8, 20)
            if between() < built_up:
                place = Arc(edge + outward * (width + between(6, 11)), z + length / 2)
                bodies.append(Body(props.building(length), place))
            z += length + between(0, 5)
        for make, count, setback in (
            (props.tree, 9, (width, width + 5)),
            (props.bush, 7, (width + 0.8, width + 4)),
            (props.pole, 7, (0.1, 0.4)),
            (props.fence, 2, (width, width + 1)),
        ):
            for z in between(0, 1, rng.integers(count // 3, count + 1)) ** 1.4 * reach:
                bodies.append(Body(make(), Arc(edge + outward * between(*setback), z)))
    for x in range(-90, 90, 18):
        bodies.append(Body(props.building(18), Arc(x, reach + between(15, 60), math.pi / 2)))
    return bodies
