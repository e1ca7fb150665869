"""Vehicles, people and street furniture, each a little different every time. All face along z."""

import colorsys
from dataclasses import replace

import numpy as np

from .raycast import Vector
from .scene import Finish, Part
from .textures import BRICKS, CLOUD, GRAIN, KINDS, LEAVES, PANELS, VARIANTS, WINDOWS

VEHICLE_SIZES = {"car": (1.75, 1.47, 4.2), "van": (1.9, 2.0, 4.9), "truck": (2.4, 3.1, 8.0)}  # width, height, length
_BALL: Vector = (1, 1, 1)
_UPRIGHT: Vector = (1, 0, 1)
_WHEEL: Vector = (0, 1, 1)
_LIMB: Vector = (0.95, 0.6, 0.95)


class Props:
    """Draws shapes and finishes from `rng`. An atlas of `tiles` beyond the procedural ones has photographs."""

    def __init__(self, rng: np.random.Generator, tiles: int):
        self.rng, self.between, self._tiles = rng, rng.uniform, tiles

    def colour(self, darkest: float = 0.15, brightest: float = 0.9, saturation: float = 0.6) -> Vector:
        return colorsys.hsv_to_rgb(self.between(), self.between(0, saturation), self.between(darkest, brightest))

    def finish(self, kind: int, colour: Vector, texels: float, contrast: float, photo: float = 0.5) -> Finish:
        """A surface of about this `kind`, scale and contrast; with probability `photo`, a photograph."""
        tile = kind * VARIANTS + self.rng.integers(VARIANTS)
        if self._tiles > KINDS * VARIANTS and self.between() < photo:
            tile = self.rng.integers(KINDS * VARIANTS, self._tiles)
        return Finish(colour, int(tile), texels * self.between(0.6, 1.6), contrast * self.between(0.4, 1.4))

    def vehicle(self, kind: str = "car", colour: Vector | None = None) -> list[Part]:
        """A "car", "van" or "truck"."""
        between = self.between
        width, height, length = np.array(VEHICLE_SIZES[kind]) * between(0.9, 1.1, 3)
        paint = self.finish(PANELS, colour or self.colour(0.03, 1.0, 0.8), 70, 0.16, photo=0.4)
        paint = replace(paint, gloss=between(0.02, 0.35))
        glass = replace(self.finish(CLOUD, self.colour(0.04, 0.2, 0.2), 60, 0.5), gloss=between(0.1, 0.6))
        trim = self.finish(PANELS, self.colour(0.06, 0.3, 0.1), 150, 0.5)
        radius, waist = 0.2 + 0.08 * height, height * between(0.56, 0.66)
        floor, rounding = 0.7 * radius, between(0.58, 0.68)
        cabin = length * (between(0.58, 0.76) if kind == "car" else between(0.8, 0.9))
        middle = (cabin - length) / 2 + (between(0.1, 0.5) if kind == "car" else 0.05)
        front, back = (between(0.4, 0.6), between(0.15, 0.5)) if kind == "car" else (between(0.1, 0.35), 0.05)
        side, rise = between(0.1, 0.28), height - waist
        roof = cabin * (1 - (front + back) / 2)
        roof_middle = middle + cabin * (back - front) / 4
        parts = [
            Part(
                (0, -(floor + waist) / 2, 0),
                (width, waist - floor, length),
                paint,
                (rounding, rounding * 0.8, rounding * 1.1),
                (0.04, between(0.02, 0.12), 0.03),
            ),
            Part(
                (0, 0.02 - waist - rise / 2, middle),
                (width * 0.94, rise, cabin),
                paint if kind == "truck" else glass,
                (0.6, 0.5, 0.6),
                (side, front, back),
            ),
            Part((0, 0.04 - height, roof_middle), (width * (0.97 - side), 0.1, roof + 0.1), paint, (0.7, 0.4, 0.7)),
            Part(
                (0, -waist - rise / 2, roof_middle),
                (width * 0.955, rise - 0.04, between(0.1, 0.25) if kind == "car" else roof * between(0.1, 0.8)),
                paint,
                taper=(side, 0, 0),
            ),
            Part((0, -floor - 0.14, 0), (width * between(0.4, 0.8), 0.22, length), trim),
            Part((0, -floor - 0.32, 0), (0.5, 0.11, length + 0.01), self.finish(PANELS, (0.8, 0.8, 0.8), 500, 0.4)),
        ]
        tyre, hub = self.finish(GRAIN, (0.07,) * 3, 80, 0.3), self.finish(LEAVES, self.colour(0.2, 0.7, 0), 90, 0.5)
        for x in (-1, 1):
            parts.append(Part((x * width * 0.51, -waist - 0.06, middle + cabin * 0.3), (0.2, 0.13, 0.1), paint))
            for z, lamp in ((-1, (0.6, 0.05, 0.05)), (1, (0.95, 0.95, 0.85))):
                axle = (x * (width / 2 - 0.12), -radius, z * length * 0.31)
                parts.append(Part(axle, (0.26, 2 * radius, 2 * radius), tyre, _WHEEL))
                parts.append(Part(axle, (0.28, 1.25 * radius, 1.25 * radius), hub, _WHEEL))
                place = (x * width * 0.32, 0.2 - waist, z * (length * 0.475 - 0.14))
                parts.append(Part(place, (0.38, 0.16, 0.36), replace(trim, colour=lamp), (0.6, 0.6, 0.6)))
        return parts

    def person(self, stride: float = 0, lift: float = 0, lean: float = 0) -> list[Part]:
        """`stride` is the swing of the legs in radians; a rider sits `lift` metres up and leans forward."""
        height, girth = self.between(1.55, 1.9), self.between(0.9, 1.2)
        coat, trousers = (self.finish(LEAVES, self.colour(0.1, 0.9, 0.8), 70, 0.25) for _ in range(2))
        skin = self.finish(CLOUD, (0.75, 0.55, 0.45), 300, 0.3)
        rows: list[tuple[Vector, Vector, Finish, Vector, float, float]] = [
            ((0, 0.93, 0.45 * lean), (0.18, 0.14, 0.21), skin, _BALL, 0, 0.0),
            ((0, 0.67, 0.1 * lean), (0.42 * girth, 0.39, 0.27 * girth), coat, (0.9, 0.7, 0.9), lean, 0),
        ]
        for side in (-1, 1):
            apart = self.between(0, 0.25) * side
            rows.append(((0.1 * side, 0.27, -0.4 * apart), (0.19, 0.55, 0.2), trousers, _LIMB, apart, side * stride))
            rows.append(((0.25 * girth * side, 0.64, lean / 2), (0.11, 0.36, 0.12), coat, _LIMB, -lean, -side * stride))
        return [
            Part((x, -y * height - lift, z), (w, h * height, d), finish, rounding, (0, 0, 0), (-tilt, 0, 0), swing)
            for (x, y, z), (w, h, d), finish, rounding, tilt, swing in rows
        ]

    def cyclist(self, stride: float = 0.2) -> list[Part]:
        bicycle = self.bicycle()
        return [*self.person(stride, lift=self.between(0.05, 0.2), lean=self.between(0.1, 0.5)), *bicycle]

    def bicycle(self) -> list[Part]:
        metal = self.finish(GRAIN, self.colour(0.05, 0.5), 100, 0.3)
        spokes = replace(self.finish(LEAVES, (0.12,) * 3, 200, 0.4, photo=0), holes=self.between(-1, 0.4))
        return [
            *(Part((0, -0.35, z), (0.06, 0.7, 0.7), spokes, _WHEEL) for z in (-0.55, 0.55)),
            Part((0, -0.7, 0.1), (0.06, 0.08, 1.0), metal, rotation=(0.3, 0, 0)),
            Part((0, -0.7, 0.48), (0.06, 0.75, 0.06), metal, rotation=(0.25, 0, 0)),
            Part((0, -1.05, 0.4), (0.55, 0.05, 0.05), metal),
        ]

    def building(self, length: float) -> list[Part]:
        height, depth = self.between(4, 14), self.between(6, 12)
        kind = int(self.rng.choice([WINDOWS, WINDOWS, WINDOWS, BRICKS, PANELS]))
        wall = self.finish(kind, self.colour(0.45, 0.95, 0.3), 32, 0.32)
        tiles = self.finish(BRICKS, (0.5, 0.3, 0.25), 50, 0.25)
        return [
            Part((0, -height / 2, 0), (depth, height, length), wall),
            Part((0, -height - 1.5, 0), (depth + 0.8, 3, length + 0.4), tiles, taper=(0.95, 0, 0)),
        ]

    def tree(self) -> list[Part]:
        trunk, girth, crown = self.between(2, 4), self.between(0.15, 0.5), self.between(1.5, 4)
        bark = self.finish(GRAIN, (0.3, 0.24, 0.18), 90, 0.4)
        parts = [Part((0, -trunk / 2 - 0.3, 0), (girth, trunk + 0.6, girth), bark, _UPRIGHT)]
        for _ in range(3):
            x, y, z = self.between(-0.35, 0.35, 3) * crown
            parts.append(Part((x, y - trunk - crown / 2, z), (crown, crown, crown), self._foliage(), _BALL))
        return parts

    def bush(self) -> list[Part]:
        width, height, length = self.between(0.7, 2), self.between(0.8, 3), self.between(1, 7)
        return [Part((0, -height * 0.35, 0), (width, height, length), self._foliage(), (0.8, 0.8, 0.8))]

    def pole(self) -> list[Part]:
        height, girth, sign = self.between(1, 6), self.between(0.06, 0.25), self.between(0.2, 0.9)
        metal, face = self.finish(GRAIN, self.colour(0.2, 0.8, 0.1), 60, 0.15), self.colour(0.4, 1, 0.9)
        return [
            Part((0, -height / 2, 0), (girth, height, girth), metal, _UPRIGHT),
            Part((0, -height, -girth), (sign, sign, 0.04), self.finish(PANELS, face, 200, 0.4), (0.9, 0.9, 0)),
        ]

    def fence(self) -> list[Part]:
        height, length = self.between(0.4, 2), self.between(4, 25)
        lift = self.between(0, 0.5) if height < 0.7 else 0
        finish = self.finish(int(self.rng.choice([BRICKS, PANELS, GRAIN])), self.colour(), 80, 0.3)
        return [Part((0, -height / 2 - lift, 0), (0.15, height, length), finish)]

    def clutter(self, size: float, lift: float) -> list[Part]:
        """Any solid at any angle, so that a network does not learn streets alone."""
        finish = self.finish(int(self.rng.integers(KINDS)), self.colour(), 200 / size, self.between(0.05, 0.6))
        extent, turn = size * self.between(0.2, 1, 3) ** 2, self.rng.normal(size=3)
        rounding = self.between(0, 1, 3) * (self.between() < 0.5)
        return [Part((0, -lift, 0), tuple(extent), finish, tuple(rounding), rotation=tuple(turn))]

    def _foliage(self) -> Finish:
        green = tuple(np.array([0.24, 0.4, 0.15]) * self.between(0.5, 1.3))
        return replace(self.finish(LEAVES, green, 45, 0.5, photo=0.3), holes=self.between(-2, -0.4))
