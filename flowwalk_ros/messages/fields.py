"""Messages are built as nested dictionaries, which `RosTypes` or `BagTypes` turns into its own classes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from ..arrays import Array
from ..perception.rig.calibration import Calibration

Fields = dict[str, Any]


@dataclass(frozen=True)
class ImageFields:
    """Stands where a `sensor_msgs/Image` belongs."""

    header: Fields
    pixels: Array
    encoding: str


def header(stamp_ns: int, frame_id: str) -> Fields:
    return {"stamp": time(stamp_ns), "frame_id": frame_id}


def time(nanoseconds: int) -> Fields:
    return dict(zip(("sec", "nanosec"), divmod(nanoseconds, 1_000_000_000), strict=True))


def vector(values: Array | tuple[float, ...]) -> Fields:
    return dict(zip("xyzw", map(float, values), strict=False))


def pose(position: Array, rotation: Array) -> Fields:
    return {"position": vector(position), "orientation": vector(Rotation.from_matrix(rotation).as_quat())}


def covariance(linear: Array, angular: Array | float) -> Array:
    """The flat 6x6 form of ROS. A number for `angular` is the variance about every axis."""
    matrix = np.zeros((6, 6))
    matrix[:3, :3], matrix[3:, 3:] = linear, angular if np.ndim(angular) else np.eye(3) * angular
    return matrix.ravel()


def calibration_fields(info_header: Fields, calibration: Calibration) -> Fields:
    """A `CameraInfo`."""
    projection = np.array(calibration.projection, float)
    return {
        "header": info_header, "width": calibration.width, "height": calibration.height, "p": projection,
        "k": np.array(calibration.matrix or projection.reshape(3, 4)[:, :3].ravel(), float),
        "r": np.array(calibration.rotation or np.eye(3).ravel(), float),
        "d": list(calibration.distortion or [0.0] * 5),
        "distortion_model": "equidistant" if calibration.fisheye else "plumb_bob",
        "binning_x": calibration.binning[0], "binning_y": calibration.binning[1],
        "roi": dict(zip(("x_offset", "y_offset", "width", "height"), calibration.region, strict=True)),
    }  # fmt: skip


def point_cloud(cloud_header: Fields, points: Array) -> Fields:
    """A `PointCloud2` from a structured array of shape (H, W)."""
    codes = {"uint8": 2, "uint32": 6, "float32": 7, "float64": 8}
    layout: Mapping[str, Any] = points.dtype.fields or {}
    return {
        "header": cloud_header,
        "height": points.shape[0],
        "width": points.shape[1],
        "fields": [
            {
                "name": name,
                "offset": offset,
                "datatype": codes[dtype.base.name],
                "count": dtype.itemsize // dtype.base.itemsize,
            }
            for name, (dtype, offset, *_) in layout.items()
        ],
        "point_step": points.itemsize,
        "row_step": points.itemsize * points.shape[1],
        "data": points.view(np.uint8).ravel(),
        "is_dense": False,
    }
