"""What plain streets lack and real ones get wrong most: thin things, rows of parked cars, and glare."""

import math
from dataclasses import replace

import numpy as np

from .props import Props
from .scene import Arc, Body, Part, Scene
from .textures import GRAIN, LEAVES, PANELS, WINDOWS


def crowded(scene: Scene, rng: np.random.Generator, props: Props | None = None) -> Scene:
    """A random street with more in it, in harder light."""
    props, between = props or Props(rng, len(scene.atlas)), rng.uniform
    added: list[Body] = []
    for side in (-1, 1):
        kerb = side * between(2.2, 7)
        if between() < 0.5:
            added += _parked_row(props, kerb, side)
        for _ in range(rng.integers(3)):
            along = rng.normal(0, 0.05) if between() < 0.65 else between(-1.5, 1.5)
            added.append(Body(_railing(props), Arc(kerb + side * between(-0.8, 4), between(3, 22), along)))
        for _ in range(rng.integers(1, 7)):
            added.append(Body(props.pole(), Arc(kerb + side * between(-1, 5), 4 + 30 * between() ** 1.3)))
        for _ in range(rng.integers(3)):
            place = Arc(kerb + side * between(-1.5, 4), between(5, 22), between(-math.pi, math.pi))
            added += _two_wheeler(props, place)
    solid = [body for body in added if body.label]
    kept = [body for body in scene.bodies if not (body.label and any(_collide(body, other) for other in solid))]
    light = scene.light.copy()
    light[3] *= between(0.4, 1)
    return replace(scene, bodies=[_polished(props, body) for body in (*kept, *added)], light=light)


def _collide(first: Body, second: Body) -> bool:
    apart = math.hypot(first.arc.x - second.arc.x, first.arc.z - second.arc.z)
    return bool(apart < first.extent[1, ::2].mean() + second.extent[1, ::2].mean())


def _parked_row(props: Props, kerb: float, side: int) -> list[Body]:
    rng, between = props.rng, props.between
    turn = rng.choice([0, side * between(0.6, 1.1), math.pi / 2], p=[0.45, 0.3, 0.25])
    gap, start = min(2.5 / max(abs(math.sin(turn)), 0.01), 5.4), between(3, 12)
    x = kerb + side * (0.9 + 1.3 * abs(math.sin(turn)))
    return [
        Body(
            props.vehicle("car" if between() < 0.85 else "van"),
            Arc(x + rng.normal(0, 0.2), z, turn + math.pi * rng.integers(2) + rng.normal(0, 0.03)),
            "car",
        )
        for z in start + gap * np.arange(rng.integers(3, 9))
        if between() < 0.9
    ]


def _railing(props: Props) -> list[Part]:
    """Posts with bars between them: anything from bollards to a crash barrier."""
    between = props.between
    height, gap, girth = between(0.6, 1.5), between(0.5, 3), between(0.04, 0.16)
    metal = props.finish(GRAIN, props.colour(0.08, 0.9, 0.2), 60, 0.2)
    posts = gap * np.arange(props.rng.integers(3, 12))
    parts = [Part((0, -height / 2, z), (girth, height, girth), metal, (1, 0, 1)) for z in posts]
    bars = props.rng.integers(4)
    thickness = between(0.04, 0.3 if bars == 1 else 0.1)
    return parts + [
        Part((0, -height * (1 - bar / bars), posts[-1] / 2), (0.06, thickness, posts[-1]), metal) for bar in range(bars)
    ]


def _two_wheeler(props: Props, place: Arc) -> list[Body]:
    """Parked, or with a rider who is an object apart, as COCO's detectors see it."""
    between, parts = props.between, props.bicycle()
    frame = parts[-1].finish
    parts += [Part((0, -0.9, -0.25), (0.16, 0.07, 0.28), frame), Part((0, -0.6, -0.2), (0.05, 0.6, 0.05), frame)]
    if between() < 0.3:
        paint = props.finish(PANELS, props.colour(), 150, 0.5)
        parts.append(Part((0, -0.6, 0), (0.4, between(0.45, 0.7), between(1.1, 1.6)), paint, (0.9, 0.9, 0.9)))
    if between() < 0.55:
        return [Body(parts, place, "bicycle")]
    riding = replace(place, speed=between(0, 7))
    rider = props.person(0.2, lift=between(0.1, 0.25), lean=between(0.1, 0.6))
    return [Body(parts, riding, "bicycle"), Body(rider, riding, "person")]


def _polished(props: Props, body: Body) -> Body:
    """A vehicle whose paint and glass mirror a sharp picture, over a dark underside."""
    if not any(part.finish.gloss for part in body.parts):
        return body
    between, (low, high) = props.between, body.extent
    picture = props.finish(int(props.rng.choice([LEAVES, WINDOWS])), (1, 1, 1), 1, 1, photo=0.7).texture
    parts = body.parts
    if between() < 0.8:
        bulge = between(0, 0.5) * between()
        parts = [replace(part, finish=replace(part.finish, picture=picture, bulge=bulge)) for part in parts]
    dark, size = props.finish(GRAIN, (0.04,) * 3, 80, 0.3), high - low
    return replace(body, parts=[*parts, Part((0, -between(0.2, 0.3), 0), (size[0] * 0.72, 0.3, size[2] * 0.75), dark)])
