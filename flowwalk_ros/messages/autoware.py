"""Objects as `autoware_perception_msgs`: poses in a z-up frame, and twists in each object's own axes."""

import math
import uuid

import numpy as np

from ..arrays import Array
from ..perception.result import ObjectState
from .fields import Fields, covariance, vector
from .objects import pose_with_covariance

_CLASSES = {
    "car": 1, "van": 1, "truck": 2, "bus": 3, "trailer": 4, "motorcycle": 5,
    "bicycle": 6, "cyclist": 6, "person": 7, "pedestrian": 7,
}  # fmt: skip
_SIGN_UNKNOWN, _AVAILABLE = 1, 2
_UNMEASURED = 1e4  # the variance of a field that has to be filled, but that nothing measures
_RUN = uuid.uuid4()  # so that the ids of two rigs, or of a restarted node, do not collide


def is_upright(target_from_camera: Array | None) -> bool:
    """Whether the target's z points up, taking the image's top for roughly up."""
    return target_from_camera is not None and bool(target_from_camera[2, 1] < -0.5)


def _object(found: ObjectState, **kinematics: object) -> Fields:
    assert found.cuboid is not None
    described: Fields = {
        "pose_with_covariance": pose_with_covariance(found),
        "orientation_availability": _AVAILABLE if found.moving else _SIGN_UNKNOWN,
    }
    if found.velocity is not None and found.velocity_covariance is not None:
        axes, yaw_seen = found.cuboid.orientation, not math.isnan(found.yaw_rate)
        angular = np.diag([_UNMEASURED, _UNMEASURED, 0.15**2 if yaw_seen else _UNMEASURED])
        described["twist_with_covariance"] = {
            "twist": {"linear": vector(found.velocity @ axes), "angular": {"z": found.yaw_rate if yaw_seen else 0.0}},
            "covariance": covariance(axes.T @ found.velocity_covariance @ axes, angular),
        }
    return {
        "existence_probability": min(found.score, 1.0),
        "classification": [{"label": _CLASSES.get(found.label.lower(), 0), "probability": 1.0}],
        "kinematics": described | kinematics,
        "shape": {"dimensions": vector(found.cuboid.size)},
    }


def detected(header: Fields, objects: list[ObjectState]) -> Fields:
    def one(found: ObjectState) -> Fields:
        known = found.velocity is not None
        return _object(found, has_position_covariance=True, has_twist=known, has_twist_covariance=known)

    return {"header": header, "objects": [one(found) for found in objects]}


def tracked(header: Fields, objects: list[ObjectState]) -> Fields:
    """This message cannot say that a velocity is unknown, so such objects are left out."""

    def one(found: ObjectState) -> Fields:
        acceleration = {"covariance": covariance(np.eye(3) * _UNMEASURED, _UNMEASURED)}
        identity = {"object_id": {"uuid": np.frombuffer(uuid.uuid5(_RUN, str(found.id)).bytes, np.uint8)}}
        return identity | _object(found, is_stationary=found.moving is False, acceleration_with_covariance=acceleration)

    return {"header": header, "objects": [one(found) for found in objects if found.velocity is not None]}
