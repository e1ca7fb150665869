"""A recording's frame as the messages that a rig would publish, with its truth beside them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from ..arrays import Array
from ..errors import InputError
from ..perception.detections import UNKNOWN, Detection
from ..perception.rig.calibration import Calibration
from ..street.scene import TrueObject
from .fields import Fields, ImageFields, calibration_fields, header, point_cloud, pose, vector
from .outputs import BODY_FROM_OPTICAL
from .topics import Topics

BASE_FRAME = "base_link"
TRUE_OBJECTS, TRUE_ODOMETRY, TRUE_DEPTH = "truth/objects", "truth/odometry", "truth/depth"
_BOX = ("x_min", "y_min", "x_max", "y_max")
_TRUTH = np.dtype(
    [
        *((name, "f8") for name in ("x", "y", "z", "vx", "vy", "vz", *_BOX)),
        ("id", "u4"),
        ("clear", "u4"),
        ("class", "u1", 16),
    ]
)
_POINT_TYPES = ("", "i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8")

Message = tuple[str, str, Fields | ImageFields]  # topic, type and content


def input_messages(
    stamp_ns: int,
    frame_id: str,
    calibrations: tuple[Calibration, Calibration],
    images: tuple[Array, Array],
    detections: list[Detection] | None,
) -> Iterator[Message]:
    """On the default topics. The images come last, so that all else is there when they pair."""
    stamp, topics = header(stamp_ns, frame_id), Topics()
    for topic, calibration in zip((topics.left_info, topics.right_info), calibrations, strict=True):
        yield topic, "sensor_msgs/msg/CameraInfo", calibration_fields(stamp, calibration)
    if detections is not None:
        yield topics.detections, "vision_msgs/msg/Detection2DArray", detection_fields(stamp, detections)
    for topic, image in zip((topics.left_image, topics.right_image), images, strict=True):
        yield (
            topic,
            "sensor_msgs/msg/Image",
            ImageFields(stamp, image, f"{'rgb' if image.ndim == 3 else 'mono'}{8 * image.itemsize}"),
        )


def detection_fields(stamp: Fields, detections: list[Detection]) -> Fields:
    def one(found: Detection) -> Fields:
        x0, y0, x1, y1 = map(float, found.box)
        return {
            "header": stamp,
            "results": [{"hypothesis": {"class_id": found.label, "score": float(found.score)}}],
            "bbox": {
                "center": {"position": {"x": (x0 + x1) / 2, "y": (y0 + y1) / 2}},
                "size_x": x1 - x0,
                "size_y": y1 - y0,
            },
        }

    return {"header": stamp, "detections": [one(found) for found in detections]}


def mount_message(stamp_ns: int, frame_id: str, height: float = 0) -> Message:
    """Places the camera, level, `height` above `base_link`."""
    turn = Rotation.from_matrix(BODY_FROM_OPTICAL[:3, :3]).as_quat()
    mount = {"translation": {"z": float(height)}, "rotation": vector(turn)}
    entry = {"header": header(stamp_ns, BASE_FRAME), "child_frame_id": frame_id, "transform": mount}
    return "/tf_static", "tf2_msgs/msg/TFMessage", {"transforms": [entry]}


def odometry_message(topic: str, stamp_ns: int, frame_id: str, world_from_camera: Array) -> Message:
    place = pose(world_from_camera[:3, 3], world_from_camera[:3, :3])
    return (
        topic,
        "nav_msgs/msg/Odometry",
        {"header": header(stamp_ns, "world"), "child_frame_id": frame_id, "pose": {"pose": place}},
    )


def truth_message(stamp_ns: int, frame_id: str, truth: list[TrueObject]) -> Message:
    rows = [
        (*true.position, *true.velocity, *true.box, true.id, true.clear, list(true.label.encode()[:16].ljust(16)))
        for true in truth
    ]
    return (
        TRUE_OBJECTS,
        "sensor_msgs/msg/PointCloud2",
        point_cloud(header(stamp_ns, frame_id), np.array(rows, _TRUTH)[None]),
    )


def read_cloud(message: Any) -> Array:
    """A `PointCloud2` as a flat structured array."""
    order = ">" if message.is_bigendian else "<"
    try:
        layout: Any = {
            "names": [entry.name for entry in message.fields],
            "formats": [
                f"{entry.count if entry.count > 1 else ''}{order}{_POINT_TYPES[entry.datatype]}"
                for entry in message.fields
            ],
            "offsets": [entry.offset for entry in message.fields],
            "itemsize": message.point_step,
        }
        return np.frombuffer(message.data, np.dtype(layout), message.width * message.height)
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(f"a malformed point cloud: {error}") from None


def to_truth(message: Any) -> list[TrueObject]:
    """From a cloud with `x y z vx vy vz id` and a box; `clear` and `class` are optional."""
    points = read_cloud(message)
    names = points.dtype.names or ()
    if missing := [name for name in _TRUTH.names or () if name not in (*names, "clear", "class")]:
        raise InputError(f"{TRUE_OBJECTS} lacks the fields {' '.join(missing)}")

    def numbers(point: Any, *fields: str) -> Array:
        return np.array([point[name] for name in fields], float)

    return [
        TrueObject(
            int(point["id"]),
            bytes(point["class"]).decode(errors="replace").strip() if "class" in names else UNKNOWN,
            tuple(numbers(point, *_BOX).tolist()),
            numbers(point, "x", "y", "z"),
            numbers(point, "vx", "vy", "vz"),
            "clear" not in names or bool(point["clear"]),
        )
        for point in points
    ]
