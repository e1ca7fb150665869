"""Reads messages, whether rclpy or rosbags made them, and whether for ROS 2 or ROS 1."""

import re
from typing import Any

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from ..arrays import Array
from ..errors import InputError
from ..perception.camera import check_size
from ..perception.detections import MAX_DETECTIONS, UNKNOWN, Detection
from ..perception.rig.calibration import Calibration
from ..perception.rig.images import decode_image

DETECTION_TYPES = ("vision_msgs/msg/Detection2DArray", "yolo_msgs/msg/DetectionArray")
# Channels, and the conversion to grey or RGB. OpenCV names a Bayer pattern by its second row.
_ENCODINGS = {
    "mono": (1, None), "rgb": (3, None), "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB), "bgra": (4, cv2.COLOR_BGRA2RGB),
    "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB), "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB), "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY), "yuyv": (2, cv2.COLOR_YUV2RGB_YUY2),
    "nv12": (1, None), "nv21": (1, None), "nv24": (1, None),  # brightness comes first, and is all that is needed
}  # fmt: skip
_ALIASES = {
    "8uc1": "mono8",
    "16uc1": "mono16",
    "8uc3": "bgr8",
    "8uc4": "bgra8",
    "yuv422": "uyvy",
    "yuv422_yuy2": "yuyv",
}


def stamp_ns(message: Any) -> int:
    return int(message.header.stamp.sec) * 1_000_000_000 + int(message.header.stamp.nanosec)


def image_array(message: Any) -> Array:
    """An `Image` or `CompressedImage` as grey or RGB. Unlike `cv_bridge`, this honours any row padding."""
    if not hasattr(message, "encoding"):
        return decode_image(message.data, f"a compressed image ({message.format[:40]})")
    encoding = _ALIASES.get(message.encoding.lower(), message.encoding.lower())
    kind = re.sub(r"(8|16)$", "", encoding)
    if kind not in _ENCODINGS:
        raise InputError(f"the encoding {message.encoding[:40]!r} is not supported: use mono, RGB, Bayer or YUV")
    channels, conversion = _ENCODINGS[kind]
    image = _pixels(message, channels, "u2" if encoding.endswith("16") else "u1")
    return image if conversion is None else cv2.cvtColor(image, conversion)


def depth_array(message: Any) -> Array:
    """Metres, from either form of REP 118."""
    if message.encoding not in ("32FC1", "16UC1"):
        raise InputError(f"a depth image must be 32FC1 or 16UC1, not {message.encoding[:40]!r}")
    return _pixels(message, 1, "f4") if message.encoding == "32FC1" else _pixels(message, 1, "u2") / np.float32(1000)


def _pixels(message: Any, channels: int, kind: str) -> Array:
    width, height, step, size = message.width, message.height, message.step, int(kind[1])
    check_size(width, height)
    if step < width * channels * size or len(message.data) < step * height or (channels == 2 and width % 2):
        raise InputError(
            f"a malformed image: {width}x{height} {message.encoding} with step {step} has {len(message.data)} bytes"
        )
    stored = np.dtype((">" if message.is_bigendian else "<") + kind)
    view: Array = np.ndarray((height, width, channels), stored, message.data, 0, (step, channels * size, size))
    return np.ascontiguousarray(view[..., 0] if channels == 1 else view, kind)


def to_calibration(info: Any) -> Calibration:
    def numbers(name: str) -> tuple[float, ...]:
        return tuple(map(float, getattr(info, name if hasattr(info, name) else name.upper())))

    region = info.roi
    return Calibration(
        info.width,
        info.height,
        numbers("p"),
        numbers("k"),
        numbers("d"),
        numbers("r"),
        fisheye=info.distortion_model in ("equidistant", "fisheye"),
        binning=(info.binning_x or 1, info.binning_y or 1),
        region=(region.x_offset, region.y_offset, region.width, region.height),
    )


def to_detections(message: Any) -> list[Detection]:
    """From `vision_msgs/Detection2DArray` or `yolo_msgs/DetectionArray`. One beyond the limit shows the excess."""
    return [_detection(entry) for entry in message.detections[: MAX_DETECTIONS + 1]]


def _detection(entry: Any) -> Detection:
    box = entry.bbox
    centre = getattr(box.center, "position", box.center)
    if hasattr(entry, "class_name"):
        width, height, score, label = box.size.x, box.size.y, entry.score, entry.class_name or str(entry.class_id)
    else:
        guesses = [getattr(result, "hypothesis", result) for result in entry.results]
        best = max(guesses, key=lambda guess: guess.score, default=None)
        # A score of exactly 0 is a field that the detector did not fill.
        width, height, score = box.size_x, box.size_y, (best and best.score) or 1.0
        label = str(getattr(best, "class_id", getattr(best, "id", "")))
    corners = centre.x - width / 2, centre.y - height / 2, centre.x + width / 2, centre.y + height / 2
    return Detection(corners, float(score), label or UNKNOWN)


def to_matrix(pose: Any) -> Array | None:
    """A `Pose` or `Transform` as 4x4; None if it is not finite, or has no rotation."""
    shift, turn = (pose.position, pose.orientation) if hasattr(pose, "position") else (pose.translation, pose.rotation)
    numbers = np.array([shift.x, shift.y, shift.z, turn.x, turn.y, turn.z, turn.w])
    if not (np.isfinite(numbers).all() and 0.5 < np.abs(numbers[3:]).sum() < 4):
        return None
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_quat(numbers[3:]).as_matrix(), numbers[:3]
    return matrix
