"""Message types for bags, where no ROS is installed."""

from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from .fields import Fields, ImageFields

# The wire format of vision_msgs 4, which Humble's bags do not carry.
VISION_MSGS = {
    "Point2D": "float64 x\nfloat64 y",
    "Pose2D": "Point2D position\nfloat64 theta",
    "BoundingBox2D": "Pose2D center\nfloat64 size_x\nfloat64 size_y",
    "BoundingBox3D": "geometry_msgs/Pose center\ngeometry_msgs/Vector3 size",
    "ObjectHypothesis": "string class_id\nfloat64 score",
    "ObjectHypothesisWithPose": "ObjectHypothesis hypothesis\ngeometry_msgs/PoseWithCovariance pose",
    **{
        f"Detection{n}D": f"std_msgs/Header header\nObjectHypothesisWithPose[] results\nBoundingBox{n}D bbox\nstring id"
        for n in (2, 3)
    },
    **{f"Detection{n}DArray": f"std_msgs/Header header\nDetection{n}D[] detections" for n in (2, 3)},
}


def standard_types() -> Typestore:
    store = get_typestore(Stores.ROS2_JAZZY)
    definitions = (get_types_from_msg(text, f"vision_msgs/msg/{name}") for name, text in VISION_MSGS.items())
    store.register({name: fields for definition in definitions for name, fields in definition.items()})
    return store


class BagTypes:
    """Builds rosbags' messages, whose classes have no defaults of their own, from nested fields."""

    def __init__(self) -> None:
        self.store = standard_types()

    def make(self, kind: str, fields: Fields | ImageFields) -> Any:
        if isinstance(fields, ImageFields):
            rows = np.ascontiguousarray(fields.pixels).view(np.uint8).reshape(len(fields.pixels), -1)
            size = {"height": len(rows), "width": fields.pixels.shape[1], "step": rows.shape[1]}
            fields = {"header": fields.header, "encoding": fields.encoding, "data": rows.ravel(), **size}
        elif kind == "geometry_msgs/msg/Quaternion":
            fields = {"w": 1.0} | fields
        members = self.store.fielddefs[kind][1]
        return self.store.types[kind](**{name: self._value(form, fields.get(name)) for name, form in members})

    def _value(self, form: Any, given: Any) -> Any:
        node, detail = form
        if node == Nodetype.BASE:
            return given if given is not None else "" if detail[0] == "string" else 0
        if node == Nodetype.NAME:
            return self.make(detail, given or {})
        element, length = detail
        if element[0] == Nodetype.NAME or element[1][0] == "string":
            return [self._value(element, item) for item in given or []]
        return np.asarray([0] * length * (node == Nodetype.ARRAY) if given is None else given, element[1][0])
