"""Every output topic, and how its message is made from a result."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import cv2
import numpy as np

from ..arrays import Array
from ..drawing.colours import colour_flow
from ..drawing.overlay import draw_overlay, rgb
from ..engines.models import MAX_DISPARITY
from ..perception.camera import transform
from ..perception.result import ObjectState, Result
from ..perception.rig.calibration import Calibration
from . import autoware, objects
from .fields import Fields, ImageFields, calibration_fields, covariance, header, point_cloud, pose, vector

SCENE_FLOW, TRACKING = "scene_flow_node", "tracking_node"
BODY_FROM_OPTICAL = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
_POINT = np.dtype([(name, "f4") for name in ("x", "y", "z", "rgb")])


@dataclass(frozen=True)
class Anchor:
    """Another frame than the camera's. `from_camera` is None while TF lacks it."""

    frame_id: str
    from_camera: Array | None


@dataclass(frozen=True)
class Publication:
    """A result, and the frames in which it is to be given."""

    result: Result
    frame_id: str
    target: Anchor | None = None
    base: Anchor | None = None
    odometry_frame: str = "visual_odom"

    @cached_property
    def header(self) -> Fields:
        return header(self.result.stamp_ns, self.frame_id)

    def image(self, pixels: Array, encoding: str) -> ImageFields:
        return ImageFields(self.header, pixels, encoding)

    def of_objects(self, build: Callable[[Fields, list[ObjectState]], Fields], measured: bool = False) -> Fields | None:
        found = self.result.measurements if measured else self.result.objects
        if self.target is None:
            return build(self.header, objects.placed(found, None))
        if self.target.from_camera is None:
            return None
        return build(header(self.result.stamp_ns, self.target.frame_id), objects.placed(found, self.target.from_camera))

    def trail(self, number: int) -> Array:
        """An object's, in the same axes as `of_objects` gives."""
        trail = self.result.trails[number]
        return (
            transform(self.target.from_camera, trail) if self.target and self.target.from_camera is not None else trail
        )

    @cached_property
    def overlay(self) -> Array:
        return draw_overlay(self.result)

    @cached_property
    def flow_colour(self) -> Array:
        return colour_flow(self.result.flow, self.result.camera.width / 30)


@dataclass(frozen=True)
class Output:
    node: str
    topic: str
    kind: str
    description: str
    build: Callable[[Publication], Fields | ImageFields | None]  # None where there is nothing true to say
    dense: bool = True  # large or slow, so it follows the objects and never holds up the next frame
    preview: bool = False  # is throttled


def _disparity(out: Publication) -> Fields:
    """As stereo_image_proc gives it: a value below `min_disparity` is invalid."""
    camera = out.result.camera
    return {
        "header": out.header,
        "image": out.image(cv2.patchNaNs(out.result.disparity.copy(), -1), "32FC1"),
        "f": float(camera.fx),
        "t": camera.baseline,
        "valid_window": {"width": camera.width, "height": camera.height},
        "min_disparity": 0.0,
        "max_disparity": MAX_DISPARITY * camera.width / out.result.working_width,
        "delta_d": 1 / 16,
    }


def _points(out: Publication) -> Fields:
    camera, depth = out.result.camera, out.result.depth
    points = np.empty(depth.shape, _POINT)
    points["x"] = depth * ((np.arange(camera.width, dtype=np.float32) - camera.cx) / camera.fx)
    points["y"] = depth * ((np.arange(camera.height, dtype=np.float32) - camera.cy) / camera.fy)[:, None]
    points["z"] = depth
    points["rgb"] = (cv2.cvtColor(rgb(out.result.image), cv2.COLOR_RGB2BGRA).view(np.uint32)[..., 0] & 0xFFFFFF).view(
        np.float32
    )
    return point_cloud(out.header, points)


def _odometry(out: Publication) -> Fields | None:
    """The body's pose in a frame that began as the body's own: x forward and z up."""
    result, base = out.result, out.base or Anchor(f"{out.frame_id}_body", BODY_FROM_OPTICAL)
    if result.ego_motion is None or result.interval is None or base.from_camera is None:
        return None
    camera_from_base, rotation = np.linalg.inv(base.from_camera), base.from_camera[:3, :3]
    place = base.from_camera @ result.world_from_camera @ camera_from_base
    step = base.from_camera @ result.ego_motion.previous_from_current @ camera_from_base
    turn, own = np.kron(np.eye(2), rotation), result.ego_motion.covariance / result.interval**2
    return {
        "header": header(result.stamp_ns, out.odometry_frame),
        "child_frame_id": base.frame_id,
        "pose": {
            "pose": pose(place[:3, 3], place[:3, :3]),
            "covariance": (turn @ result.pose_covariance @ turn.T).ravel(),
        },
        "twist": {
            "twist": {
                "linear": vector(step[:3, 3] @ step[:3, :3] / result.interval),
                "angular": vector(cv2.Rodrigues(step[:3, :3].copy())[0].ravel() / result.interval),
            },
            "covariance": covariance(*(rotation @ block @ rotation.T for block in (own[:3, :3], own[3:, 3:]))),
        },
    }


def odometry_transform(out: Publication) -> Fields | None:
    odometry = _odometry(out)
    if odometry is None:
        return None
    place = odometry["pose"]["pose"]
    motion = {"translation": place["position"], "rotation": place["orientation"]}
    return {"header": odometry["header"], "child_frame_id": odometry["child_frame_id"], "transform": motion}


def _jpeg(out: Publication, picture: Array) -> Fields:
    data = cv2.imencode(".jpg", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), (cv2.IMWRITE_JPEG_QUALITY, 80))[1]
    return {"header": out.header, "format": "rgb8; jpeg compressed bgr8", "data": data.ravel()}


def _upright(build: Callable[[Fields, list[ObjectState]], Fields]) -> Callable[[Publication], Fields | None]:
    """Autoware reads z-up frames only, which the camera's is not."""
    return lambda out: out.of_objects(build) if out.target and autoware.is_upright(out.target.from_camera) else None


_IMAGE, _JPEG, _CLOUD = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage", "sensor_msgs/msg/PointCloud2"
OUTPUTS = (
    Output(
        TRACKING,
        "tracks/states",
        _CLOUD,
        "A point for each tracked object, with velocity and covariances.",
        lambda out: out.of_objects(objects.states),
        dense=False,
    ),
    Output(
        TRACKING,
        "tracks/objects",
        "vision_msgs/msg/Detection3DArray",
        "Id, class, 3D box and covariance.",
        lambda out: out.of_objects(objects.detections_3d),
        dense=False,
    ),
    Output(
        TRACKING,
        "autoware/tracked_objects",
        "autoware_perception_msgs/msg/TrackedObjects",
        "The tracks, for Autoware. Needs its messages, and a z-up `target_frame`.",
        _upright(autoware.tracked),
        dense=False,
    ),
    Output(
        TRACKING,
        "autoware/detected_objects",
        "autoware_perception_msgs/msg/DetectedObjects",
        "The same without ids, for Autoware's own tracker.",
        _upright(autoware.detected),
        dense=False,
    ),
    Output(
        TRACKING,
        "tracks/markers",
        "visualization_msgs/msg/MarkerArray",
        "Boxes, labels, velocity arrows and trails.",
        lambda out: out.of_objects(partial(objects.markers, trail_of=out.trail)),
        dense=False,
    ),
    Output(
        SCENE_FLOW,
        "scene_flow/objects",
        _CLOUD,
        "This frame's measurements, in the form of `tracks/states`.",
        lambda out: out.of_objects(objects.states, measured=True),
        dense=False,
    ),
    Output(
        SCENE_FLOW,
        "visual_odometry",
        "nav_msgs/msg/Odometry",
        "The camera's motion, z up. Silent while it is lost.",
        _odometry,
        dense=False,
    ),
    Output(
        SCENE_FLOW,
        "depth/image_rect",
        _IMAGE,
        "`32FC1` metres; NaN where unknown.",
        lambda out: out.image(out.result.depth, "32FC1"),
    ),
    Output(
        SCENE_FLOW,
        "depth/uncertainty",
        _IMAGE,
        "`32FC1` metres: each depth's standard deviation. The figures say how many errors lie within twice this.",
        lambda out: out.image(out.result.depth_uncertainty, "32FC1"),
    ),
    Output(
        SCENE_FLOW,
        "depth/camera_info",
        "sensor_msgs/msg/CameraInfo",
        "The camera of the depth image.",
        lambda out: calibration_fields(out.header, Calibration.pair(out.result.camera)[0]),
    ),
    Output(SCENE_FLOW, "disparity", "stereo_msgs/msg/DisparityImage", "Pixels; -1 where unknown.", _disparity),
    Output(SCENE_FLOW, "points2", _CLOUD, "An organised cloud with `x y z rgb`; NaN where unknown.", _points),
    Output(
        SCENE_FLOW,
        "scene_flow/velocity",
        _IMAGE,
        "`32FC3` metres per second over the ground, in the camera's axes.",
        lambda out: out.image(out.result.velocity, "32FC3"),
    ),
    Output(
        SCENE_FLOW,
        "scene_flow/flow",
        _IMAGE,
        "That motion and the camera's, projected, in the form of `flow`.",
        lambda out: out.image(out.result.scene_flow, "32FC2"),
    ),
    Output(
        SCENE_FLOW,
        "scene_flow/instances",
        _IMAGE,
        "`mono16` object ids; 0 is background.",
        lambda out: out.image(out.result.instances, "mono16"),
    ),
    Output(
        TRACKING,
        "tracks/instances",
        _IMAGE,
        "`mono16` track ids; 0 is background.",
        lambda out: out.image(out.result.instances, "mono16"),
    ),
    Output(
        TRACKING,
        "flow",
        _IMAGE,
        "`32FC2`: how far each pixel has moved since the previous frame.",
        lambda out: out.image(out.result.flow, "32FC2"),
    ),
    Output(
        TRACKING, "flow/color", _IMAGE, "`rgb8` picture of the flow.", lambda out: out.image(out.flow_colour, "rgb8")
    ),
    Output(
        TRACKING,
        "flow/color/compressed",
        _JPEG,
        "The same as JPEG, at `preview_rate`.",
        lambda out: _jpeg(out, out.flow_colour),
        preview=True,
    ),
    Output(
        TRACKING,
        "tracks/overlay",
        _IMAGE,
        "`rgb8` image with masks, ids and speeds.",
        lambda out: out.image(out.overlay, "rgb8"),
    ),
    Output(
        TRACKING,
        "tracks/overlay/compressed",
        _JPEG,
        "The same as JPEG, at `preview_rate`.",
        lambda out: _jpeg(out, out.overlay),
        preview=True,
    ),
)
