"""What is known of an object from its class alone. Kernels look it up by the class's number, its `kind`."""

from functools import lru_cache
from typing import Any
from zlib import crc32

import warp as wp

from ..geometry.algebra import xyz

# By COCO's and KITTI's names: the usual length, width and height in metres, and the spread of speeds in m/s.
_PRIORS = {
    "": (0.0, 0.0, 0.0, 20.0),
    "person": (0.55, 0.55, 1.7, 1.3),
    "pedestrian": (0.55, 0.55, 1.7, 1.3),
    "bicycle": (1.7, 0.55, 1.1, 8.0),
    "cyclist": (1.7, 0.55, 1.7, 8.0),
    "motorcycle": (2.0, 0.7, 1.2, 20.0),
    "car": (4.2, 1.75, 1.5, 20.0),
    "van": (4.9, 1.9, 2.0, 20.0),
    "truck": (6.0, 2.2, 2.5, 20.0),
    "bus": (11.0, 2.5, 3.1, 20.0),
    "tram": (15.0, 2.5, 3.4, 20.0),
    "train": (15.0, 2.5, 3.4, 20.0),
}
_KINDS = {name: kind for kind, name in enumerate(_PRIORS)}
UNKNOWN_KIND, _LAST_WALKER, FIRST_VEHICLE = _KINDS[""], _KINDS["pedestrian"], _KINDS["car"]
_Table: Any = wp.types.matrix((len(_PRIORS), 4), wp.float32)
_TABLE = wp.constant(_Table(*(value for row in _PRIORS.values() for value in row)))


@lru_cache(1024)
def class_numbers(label: str) -> tuple[int, int]:
    """The label's kind, and a number that tells it from other labels."""
    return _KINDS.get(label.lower(), UNKNOWN_KIND), crc32(label.encode(errors="replace")) >> 1


@wp.func
def usual_size(kind: int) -> wp.vec3:
    """Zero for a class that is not known."""
    return xyz(_TABLE[kind])


@wp.func
def usual_speed(kind: int) -> float:
    return _TABLE[kind, 3]


@wp.func
def is_vehicle(kind: int) -> bool:
    """A car or larger, which turns as one piece."""
    return kind >= FIRST_VEHICLE


@wp.func
def walks(kind: int) -> bool:
    return kind != UNKNOWN_KIND and kind <= _LAST_WALKER
