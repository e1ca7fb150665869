"""Where each object's centre has been. A frame only keeps its reports; trails are put together when they are read."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...arrays import Array
from ..camera import transform

_LENGTH_NS, _SPACING_NS = 2_000_000_000, 90_000_000


@dataclass(frozen=True)
class Moment:
    stamp_ns: int
    reports: Array
    world_from_camera: Array

    @cached_property
    def centres(self) -> tuple[Array, Array]:
        """The ids of the objects that have a position, and that position in the world's axes."""
        cuboids = self.reports["tracked"]["cuboid"]
        placed = cuboids["size"][:, 0] > 0
        return self.reports["id"][placed], transform(self.world_from_camera, cuboids["centre"][placed])


Moments = tuple[Moment, ...]


def extended(earlier: Moments, now: Moment) -> Moments:
    if earlier and now.stamp_ns - earlier[-1].stamp_ns <= _SPACING_NS:
        return earlier
    return (*(moment for moment in earlier if now.stamp_ns - moment.stamp_ns < _LENGTH_NS), now)


def trails_of(earlier: Moments, now: Moment) -> dict[int, Array]:
    """By id: each object's earlier centres and then its present one, in the camera's axes."""
    owners, places = map(np.concatenate, zip(*(moment.centres for moment in (*earlier, now)), strict=True))
    places = transform(np.linalg.inv(now.world_from_camera), places)
    return {number: places[owners == number] for number in now.centres[0].tolist()}
