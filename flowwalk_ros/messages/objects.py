"""Objects as point clouds, 3D detections and markers. Those whose place is unknown are in none of them."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..arrays import Array
from ..drawing.colours import id_colour
from ..drawing.overlay import caption
from ..perception.camera import transform
from ..perception.result import Cuboid, ObjectState
from .fields import Fields, covariance, point_cloud, pose, time, vector

_PAIRS = [(a, b) for a in range(3) for b in range(a, 3)]
_STATE = np.dtype(
    [
        *((name, "f4") for name in ("x", "y", "z", "vx", "vy", "vz")),
        ("id", "u4"),
        *((name, "f4") for name in ("moving", "time_to_collision", "yaw_rate")),
        *((f"{kind}_covariance_{'xyz'[a]}{'xyz'[b]}", "f4") for kind in ("position", "velocity") for a, b in _PAIRS),
    ]
)
_HEADING_VARIANCE = {True: 0.15**2, False: 0.6**2, None: 0.6**2}  # a moving object faces where it goes
_ARROW, _CUBE, _LINE_STRIP, _TEXT, _DELETE_ALL = 0, 1, 4, 9, 3
_MARKER_LIFETIME_NS = 1_000_000_000


def placed(objects: list[ObjectState], target_from_camera: Array | None) -> list[ObjectState]:
    """The objects that have a position, in the target's axes."""
    located = [found for found in objects if found.cuboid]
    return located if target_from_camera is None else [_moved(found, target_from_camera) for found in located]


def _moved(found: ObjectState, matrix: Array) -> ObjectState:
    rotation, cuboid = matrix[:3, :3], _cuboid(found)

    def turned(spread: Array | None) -> Array | None:
        return None if spread is None else rotation @ spread @ rotation.T

    return replace(
        found,
        cuboid=Cuboid(transform(matrix, cuboid.centre), cuboid.size, rotation @ cuboid.orientation),
        position_covariance=turned(found.position_covariance),
        velocity=None if found.velocity is None else rotation @ found.velocity,
        velocity_covariance=turned(found.velocity_covariance),
    )


def _cuboid(found: ObjectState) -> Cuboid:
    assert found.cuboid is not None
    return found.cuboid


def states(header: Fields, objects: list[ObjectState]) -> Fields:
    def row(found: ObjectState) -> tuple[float, ...]:
        spreads = (found.position_covariance, found.velocity_covariance)
        return (
            *_cuboid(found).centre,
            *([math.nan] * 3 if found.velocity is None else found.velocity),
            found.id,
            math.nan if found.moving is None else found.moving,
            found.time_to_collision,
            found.yaw_rate,
            *(math.nan if spread is None else spread[pair] for spread in spreads for pair in _PAIRS),
        )

    return point_cloud(header, np.array([row(found) for found in objects], _STATE)[None])


def pose_with_covariance(found: ObjectState) -> Fields:
    cuboid = _cuboid(found)
    assert found.position_covariance is not None
    return {
        "pose": pose(cuboid.centre, cuboid.orientation),
        "covariance": covariance(found.position_covariance, _HEADING_VARIANCE[found.moving]),
    }


def detections_3d(header: Fields, objects: list[ObjectState]) -> Fields:
    def detection(found: ObjectState) -> Fields:
        place = pose_with_covariance(found)
        return {
            "header": header,
            "id": str(found.id),
            "results": [{"hypothesis": {"class_id": found.label, "score": found.score}, "pose": place}],
            "bbox": {"center": place["pose"], "size": vector(_cuboid(found).size)},
        }

    return {"header": header, "detections": [detection(found) for found in objects]}


def markers(header: Fields, objects: list[ObjectState], trail_of: Callable[[int], Array]) -> Fields:
    """Each array clears the last, and lifetimes clear the final one, so that no marker goes stale."""
    drawn: list[Fields] = [{"header": header, "action": _DELETE_ALL}]
    for found in objects:
        cuboid, colour = _cuboid(found), dict(zip("rgb", np.divide(id_colour(found.id), 255).tolist(), strict=True))
        above = cuboid.centre + cuboid.orientation[:, 2] * (cuboid.size[2] / 2 + 0.5)
        parts: dict[str, Fields] = {
            "box": {"type": _CUBE, "pose": pose(cuboid.centre, cuboid.orientation), "scale": vector(cuboid.size)},
            "label": {"type": _TEXT, "pose": {"position": vector(above)}, "scale": {"z": 0.6}, "text": caption(found)},
        }
        if found.moving and found.velocity is not None:  # the arrow ends where the object will be in a second
            ends = [vector(cuboid.centre), vector(cuboid.centre + found.velocity)]
            parts["velocity"] = {"type": _ARROW, "points": ends, "scale": vector((0.18, 0.45, 0.0))}
        if found.moving and len(trail := trail_of(found.id)) > 1:
            points = [vector(place) for place in trail[::-3]]
            parts["trail"] = {"type": _LINE_STRIP, "points": [*points, vector(trail[0])], "scale": {"x": 0.08}}
        for name, part in parts.items():
            shared = {"header": header, "ns": name, "id": found.id, "lifetime": time(_MARKER_LIFETIME_NS)}
            drawn.append(part | shared | {"color": colour | {"a": 0.45 if name == "box" else 1.0}})
    return {"markers": drawn}
