import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support.bags import TYPES
from support.street import CALIBRATIONS, CAMERA, fresh_pipeline, play, view

from flowwalk_ros.errors import InputError
from flowwalk_ros.messages import autoware
from flowwalk_ros.messages.fields import calibration_fields, header, pose
from flowwalk_ros.messages.incoming import image_array, to_calibration, to_detections, to_matrix
from flowwalk_ros.messages.outputs import BODY_FROM_OPTICAL, OUTPUTS, Anchor, Publication
from flowwalk_ros.messages.poses import PoseBuffer
from flowwalk_ros.messages.sensors import read_cloud
from flowwalk_ros.perception.camera import rigid
from flowwalk_ros.perception.detections import Detection
from flowwalk_ros.perception.rig.calibration import Rig
from flowwalk_ros.perception.rig.images import grey

RGB = cv2.GaussianBlur(view(0).left[100:180, 300:400], (0, 0), 1.5)
GREY = grey(RGB)
BASE = Anchor("base_link", rigid((0, 0, 0), (1, 0, 1.6)) @ BODY_FROM_OPTICAL)


def image(pixels, encoding, padding=0, big=False):
    rows = np.ascontiguousarray(pixels.byteswap() if big else pixels).view(np.uint8).reshape(len(pixels), -1)
    rows = np.pad(rows, ((0, 0), (0, padding)))
    fields = {
        "height": 80,
        "width": 100,
        "encoding": encoding,
        "step": rows.shape[1],
        "is_bigendian": big,
        "data": rows.ravel(),
    }
    return TYPES.make("sensor_msgs/msg/Image", fields)


def mosaic(pattern):
    channels = np.tile(np.reshape(["rgb".index(letter) for letter in pattern], (2, 2)), (40, 50))
    return np.take_along_axis(RGB, channels[..., None], 2)[..., 0]


ALPHA, VIDEO_GREY, NEUTRAL = (
    np.full_like(GREY, 255),
    np.rint(16 + GREY * (219 / 255)).astype(np.uint8),
    np.full_like(GREY, 128),
)
FORMS = [
    ("mono8", GREY), ("8UC1", GREY), ("rgb8", RGB), ("bgr8", RGB[..., ::-1]),
    ("rgba8", np.dstack([RGB, ALPHA])), ("bgra8", np.dstack([RGB[..., ::-1], ALPHA])),
    *(("mono16", GREY.astype(np.uint16) << shift) for shift in (2, 4, 8)), ("rgb16", RGB.astype(np.uint16) << 8),
    *((f"bayer_{pattern}8", mosaic(pattern)) for pattern in ("rggb", "bggr", "gbrg", "grbg")),
    ("yuv422", np.dstack([NEUTRAL, VIDEO_GREY])), ("yuv422_yuy2", np.dstack([VIDEO_GREY, NEUTRAL])),
    ("nv21", np.vstack([GREY, NEUTRAL[:40]])),
]  # fmt: skip


@pytest.mark.parametrize(("encoding", "pixels"), FORMS, ids=[name for name, _ in FORMS])
@pytest.mark.parametrize(("padding", "big"), [(0, False), (5, True)])
def test_every_encoding_gives_the_same_image(encoding, pixels, padding, big):
    assert np.abs(grey(image_array(image(pixels, encoding, padding, big))).astype(int) - GREY)[2:-2, 2:-2].mean() < 1


def test_compressed_images():
    for suffix in (".png", ".jpg"):
        message = TYPES.make(
            "sensor_msgs/msg/CompressedImage", {"data": cv2.imencode(suffix, RGB[..., ::-1])[1].ravel()}
        )
        assert np.abs(image_array(message).astype(int) - RGB).mean() < 2


def test_bad_images_name_their_cause():
    short, huge = image(RGB, "rgb8"), image(GREY, "mono8")
    short.data, huge.width = short.data[:-1], 60_000
    causes = {
        "malformed": short,
        "32FC1": image(GREY, "32FC1"),
        "limits": huge,
        "not a readable": TYPES.make("sensor_msgs/msg/CompressedImage", {}),
    }
    for cause, message in causes.items():
        with pytest.raises(InputError, match=cause):
            image_array(message)


def test_calibration_survives_its_message_and_binning_0_means_1():
    messages = [
        TYPES.make("sensor_msgs/msg/CameraInfo", calibration_fields(header(0, ""), side) | {"binning_x": 0})
        for side in CALIBRATIONS
    ]
    assert Rig(*map(to_calibration, messages)).camera == CAMERA


def test_detections_without_results_or_with_several():
    box = {"center": {"position": {"x": 20.0, "y": 30.0}}, "size_x": 10.0, "size_y": 20.0}
    results = [{"hypothesis": {"class_id": name, "score": score}} for name, score in (("bus", 0.2), ("2", 0.7))]
    message = TYPES.make(
        "vision_msgs/msg/Detection2DArray", {"detections": [{"bbox": box}, {"bbox": box, "results": results}]}
    )
    assert to_detections(message) == [Detection((15, 20, 25, 40), 1, "unknown"), Detection((15, 20, 25, 40), 0.7, "2")]


def test_yolo_messages():
    from types import SimpleNamespace as Fields

    box = Fields(center=Fields(position=Fields(x=20, y=30)), size=Fields(x=10, y=20))
    assert to_detections(Fields(detections=[Fields(bbox=box, score=0.5, class_name="car", class_id=2)])) == [
        Detection((15, 20, 25, 40), 0.5, "car")
    ]


def test_the_vision_msgs_definitions_are_upstreams():
    assert TYPES.store.hash_rihs01("vision_msgs/msg/Detection2DArray").endswith(
        "214274120007f4a683866481336b70310268cfa107aebe9d594a6acf75bda968"
    )
    assert TYPES.store.hash_rihs01("vision_msgs/msg/Detection3DArray").endswith(
        "793f5eab9595ac1c0da07873cc859db42eae51f0ee76056db8562515d830e018"
    )


def test_odometry_is_interpolated_but_not_invented():
    poses = PoseBuffer()
    for tick in (0, 1, 2, 30):
        matrix = rigid((0, 0, 0.1 * tick), (0, 0, tick))
        poses.add(tick * 10**8, TYPES.make("geometry_msgs/msg/Pose", pose(matrix[:3, 3], matrix[:3, :3])))
    assert poses.at(15 * 10**7) == pytest.approx(rigid((0, 0, 0.15), (0, 0, 1.5)))
    assert [poses.at(stamp) for stamp in (-1, 10**9, 32 * 10**8)] == [None] * 3


@pytest.fixture(scope="module")
def result():
    return play(fresh_pipeline(), range(5))[-1]


def built(topic, *arguments, made=True, **options):
    (output,) = (output for output in OUTPUTS if output.topic == topic)
    fields = output.build(Publication(*arguments, "camera", **options))
    return TYPES.make(output.kind, fields) if made and fields is not None else fields


def test_every_output_serialises_with_the_images_stamp(result):
    for output in OUTPUTS:
        if not output.topic.startswith("autoware"):
            message = TYPES.store.deserialize_cdr(
                TYPES.store.serialize_cdr(built(output.topic, result), output.kind), output.kind
            )
            assert (message.markers[1] if hasattr(message, "markers") else message).header.stamp.nanosec == 400_000_000


def test_disparity_and_points_agree_with_depth(result):
    disparity, cloud = built("disparity", result), read_cloud(built("points2", result)).reshape(256, 768)
    values, known = disparity.image.data.view(np.float32).reshape(256, 768), np.isfinite(result.depth)
    np.testing.assert_allclose((disparity.f * disparity.t / values)[known], result.depth[known], 1e-5)
    assert (values[~known] < disparity.min_disparity).all()
    np.testing.assert_allclose(
        np.dstack([cloud[axis] for axis in "xyz"]), CAMERA.unproject(CAMERA.pixels(), result.depth), atol=1e-3
    )
    assert cloud["rgb"].view(np.uint32)[200, 300] == int.from_bytes(bytes(result.image[200, 300]), "big")


def test_a_target_frame_turns_velocities_and_covariances(result):
    plain, turned = read_cloud(built("tracks/states", result)), read_cloud(built("tracks/states", result, target=BASE))
    assert np.nanmax(turned["vx"]) == pytest.approx(7, abs=0.4)
    np.testing.assert_allclose(
        [turned["x"], turned["z"], turned["vy"]], [plain["z"] + 1, 1.6 - plain["y"], -plain["vx"]], atol=1e-4
    )
    np.testing.assert_allclose(
        [turned["velocity_covariance_xx"], turned["position_covariance_xy"]],
        [plain["velocity_covariance_zz"], -plain["position_covariance_xz"]],
        atol=1e-5,
    )
    assert built("tracks/states", result, target=Anchor("map", None)) is None


def test_markers_clear_the_last_ones_and_are_unique_and_finite(result):
    clear, *markers = built("tracks/markers", result).markers
    assert (clear.action, clear.header.frame_id) == (3, "camera")
    assert len({(marker.ns, marker.id) for marker in markers}) == len(markers)
    assert {marker.ns for marker in markers} == {"box", "label", "velocity", "trail"}
    assert all(to_matrix(marker.pose) is not None and marker.lifetime.sec == 1 for marker in markers)


def test_visual_odometry_is_z_up(result):
    message = built("visual_odometry", result, base=BASE)
    assert (message.header.frame_id, message.child_frame_id) == ("visual_odom", "base_link")
    assert to_matrix(message.pose.pose)[:3, 3] == pytest.approx((2.4, 0, 0), abs=0.04)
    assert message.twist.twist.linear.x == pytest.approx(6, abs=0.1)
    assert np.linalg.eigvalsh(message.pose.covariance.reshape(6, 6)).min() > 0


def test_autoware_gets_z_up_poses_and_twists_in_the_objects_axes(result):
    assert built("autoware/tracked_objects", result, made=False) is None
    assert not autoware.is_upright(np.eye(4))
    sideways = Anchor("map", rigid((0, 0, 1), (0, 0, 0)) @ BASE.from_camera)
    objects = built("autoware/tracked_objects", result, made=False, target=sideways)["objects"]
    ahead = objects[np.abs(read_cloud(built("tracks/states", result))["x"]).argmin()]
    assert list(ahead["kinematics"]["twist_with_covariance"]["twist"]["linear"].values()) == pytest.approx(
        [7, 0, 0], abs=0.4
    )
    turn = Rotation.from_quat(list(ahead["kinematics"]["pose_with_covariance"]["pose"]["orientation"].values()))
    assert turn.as_rotvec() == pytest.approx((0, 0, 1), abs=0.06)
    assert (ahead["classification"][0]["label"], ahead["kinematics"]["is_stationary"]) == (1, False)
    assert len({bytes(entry["object_id"]["uuid"]) for entry in objects}) == len(objects)
