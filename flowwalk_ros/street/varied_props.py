"""Props that are harder to match and truer in outline: meshes, repeating fences, bare branches and blank walls."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from ..arrays import Array
from .library import Library
from .meshes import Piece
from .props import VEHICLE_SIZES, Props
from .raycast import NO_SKIN, Vector
from .scene import Finish, Part
from .textures import CLOUD, GRAIN, LEAVES, PANELS

# The shares that are meshes. A library has few shapes, and the plain ones are all different.
_MESH_VEHICLES, _MESH_PEOPLE = 0.65, 0.8
_BLANK = 0.004, 0.05  # the contrast of a painted wall


class VariedProps(Props):
    def __init__(self, rng: np.random.Generator, tiles: int, library: Library):
        super().__init__(rng, tiles)
        self._library = library

    def vehicle(self, kind: str = "car", colour: Vector | None = None) -> list[Part]:
        models = self._library.vehicles["truck" if kind == "truck" else "car"]
        if not models or self.between() > _MESH_VEHICLES:
            return super().vehicle(kind, colour)
        size = np.array(VEHICLE_SIZES[kind]) * self.between(0.9, 1.1, 3) * (1.08, 1, 1)  # with its mirrors
        paint = self.finish(CLOUD, colour or self.colour(0.08, 1.2, 0.5), 60, 0.12, photo=0.3)
        paint = replace(paint, gloss=self.between(0.03, 0.4))
        glass = replace(paint, colour=self.colour(0.03, 0.15, 0.2), gloss=self.between(0.1, 0.6))
        body, *rest = models[self.rng.integers(len(models))]
        trim = replace(paint, colour=self.colour(0.3, 0.8, 0), gloss=0)
        return [
            _placed(body, size, paint),
            *(_placed(piece, size, glass if piece.mesh.skin == NO_SKIN else trim) for piece in rest),
        ]

    def person(self, stride: float = 0, lift: float = 0, lean: float = 0) -> list[Part]:
        figures = self._library.riders if lean else self._library.walkers
        if not figures or self.between() > _MESH_PEOPLE:
            return super().person(stride, lift, lean)
        between, figure = self.between, figures[self.rng.integers(len(figures))]
        girth = between(0.9, 1.25)
        size = between(1.5, 1.92) * np.array([girth, 1, girth])
        coat, trousers = (self.finish(LEAVES, self.colour(0.05, 0.9, 0.8), 70, 0.25) for _ in range(2))
        head = self.finish(CLOUD, self.colour(0.1, 0.8, 0.4), 300, 0.4)
        swing = stride / 2  # the pose holds the rest of the stride
        limbs = {"torso": (coat, 0.0), "head": (head, 0.0), "left arm": (coat, -swing), "right arm": (coat, swing)}
        limbs |= {"left leg": (trousers, swing), "right leg": (trousers, -swing)}
        offset = (0, -lift - 0.1, -0.25) if lean else (0, 0, 0)  # onto the saddle
        parts = [replace(_placed(figure[name], size, limbs[name][0], offset), swing=limbs[name][1]) for name in figure]
        if between() < 0.3:
            bag = self.finish(PANELS, self.colour(0.05, 0.7), 200, 0.3)
            place = (0, -0.7 * size[1], -0.17) if between() < 0.5 else (0.27, -0.45 * size[1], 0)
            parts.append(Part(place, tuple(between(0.15, 0.4, 3)), bag, (0.75, 0.75, 0.75)))
        return parts

    def building(self, length: float) -> list[Part]:
        walls, roof = super().building(length)
        return [replace(walls, finish=self.blank()) if self.between() < 0.2 else walls, roof]

    def tree(self) -> list[Part]:
        """Some have bare or thinly leaved branches."""
        trunk, *crown = super().tree()
        if self.between() < 0.6:
            return [trunk, *crown]
        thin = [replace(part, finish=replace(part.finish, holes=self.between(0.2, 1))) for part in crown]
        top = np.array([0, -0.8 * trunk.size[1], 0])
        return [trunk, *self._branches(top, np.array([0, -1.0, 0]), trunk, 2), *thin[: self.rng.integers(4)]]

    def fence(self) -> list[Part]:
        return self.slats(self.between(4, 14)) if self.between() < 0.5 else super().fence()

    def slats(self, length: float) -> list[Part]:
        """A fence or gate of equal bars, in which each is a good match for its neighbour."""
        between = self.between
        height, pitch = between(0.8, 2.4), between(0.12, 0.45)
        width = pitch * between(0.15, 0.7)
        paint = self.finish(GRAIN, self.colour(0.05, 1, 0.3), 60, between(0.01, 0.2), photo=0)
        bars = [Part((0, -height / 2, z), (0.03, height, width), paint) for z in np.arange(0, length, pitch)]
        rails = np.linspace(0.15, 0.9, self.rng.choice([2, 2, 3, 8]))
        return bars + [Part((0.02, -height * level, length / 2), (0.03, 0.05, length), paint) for level in rails]

    def blank(self) -> Finish:
        return self.finish(
            int(self.rng.choice([GRAIN, CLOUD])), self.colour(0.5, 1, 0.15), 80, self.between(*_BLANK), 0
        )

    def _branches(self, start: Array, heading: Array, parent: Part, forks: int) -> list[Part]:
        parts = []
        for _ in range(3):
            along = heading + self.rng.normal(0, 0.55, 3)
            along /= np.linalg.norm(along)
            length, girth = self.between(1, 2.4), parent.size[0] * self.between(0.35, 0.6)
            # A half turn about the bisector takes the y axis to the branch's direction.
            bisector = along - (0, 1, 0)
            turn = Rotation.from_quat([*bisector, 0]).as_rotvec()
            branch = Part(
                tuple(start + along * length / 2), (girth, length, girth), parent.finish, rotation=tuple(turn)
            )
            parts += [branch, *(self._branches(start + along * length, along, branch, forks - 1) if forks > 1 else ())]
        return parts


def _placed(piece: Piece, scale: Array, finish: Finish, offset: Vector = (0, 0, 0)) -> Part:
    return Part(tuple(piece.centre * scale + offset), tuple(piece.size * scale), finish, mesh=piece.mesh)
