import importlib.util
import json
import os
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from support.street import CALIBRATIONS, PERIOD, depth_error, flow_error, view

from flowwalk_ros.evaluation.formulas import best_overlaps
from flowwalk_ros.messages.fields import header
from flowwalk_ros.messages.incoming import stamp_ns, to_matrix
from flowwalk_ros.messages.outputs import BODY_FROM_OPTICAL, OUTPUTS
from flowwalk_ros.messages.sensors import mount_message, odometry_message, read_cloud
from flowwalk_ros.nodes.launch_plan import CANNOT_START
from flowwalk_ros.perception.camera import rigid

START = 1000 * 10**9
EVERYTHING = [
    output.topic for output in OUTPUTS if not output.preview and not output.topic.startswith(("autoware", "visual"))
]


def near(frame):
    return [true for true in view(frame).objects if true.clear and np.linalg.norm(true.position) < 15]


def check_states(message, frame, axes=np.eye(3), lift=0.0, filtered=True):  # noqa: B008
    states = read_cloud(message)
    places, velocities = (np.column_stack([states[prefix + axis] for axis in "xyz"]) for prefix in ("", "v"))
    for true in near(frame):
        row = np.linalg.norm(places - (axes @ true.position + (0, 0, lift)), axis=1).argmin()
        assert places[row] == pytest.approx(axes @ true.position + (0, 0, lift), abs=1)
        if filtered or true.label != "person":  # in one frame, a walker's arms outweigh its approach
            assert velocities[row] == pytest.approx(axes @ true.velocity, abs=0.6)
            assert states["moving"][row] == (np.linalg.norm(true.velocity) > 0)
    return states


def test_the_numbers_that_come_out(bench, run, kitti, tmp_path):
    bench.start("perception", detection_wait=2)
    bench.listen(*EVERYTHING, "visual_odometry", "tracks/overlay/compressed", "/diagnostics")
    bench.connect(EVERYTHING)
    out = SimpleNamespace(
        **{topic.replace("/", "_"): message for topic, message in bench.play(range(6), EVERYTHING).items()}
    )
    seen, pixels = view(5), bench.pixels

    assert (out.depth_image_rect.header.frame_id, out.depth_image_rect.encoding) == ("camera", "32FC1")
    assert depth_error(pixels(out.depth_image_rect), seen) < 0.015
    assert (
        depth_error(
            np.where(
                pixels(out.disparity.image) > 0, out.disparity.f * out.disparity.t / pixels(out.disparity.image), np.nan
            ),
            seen,
        )
        < 0.015
    )
    assert depth_error(read_cloud(out.points2)["z"].reshape(seen.depth.shape), seen) < 0.015
    miss = np.abs(pixels(out.depth_image_rect) - seen.depth) / pixels(out.depth_uncertainty)
    assert 0.2 < np.nanmedian(miss) < 1
    assert out.depth_camera_info.p[0] == 520
    assert flow_error(pixels(out.flow), seen, view(4)) < 1
    assert flow_error(pixels(out.scene_flow_flow), seen, view(4)) < 0.25
    for instances in (out.tracks_instances, out.scene_flow_instances):
        assert np.mean(best_overlaps(pixels(instances), seen.instances, [true.id for true in near(5)])) > 0.75
    for true in near(5):
        assert np.nanmedian(pixels(out.scene_flow_velocity)[seen.instances == true.id], 0) == pytest.approx(
            true.velocity, abs=0.6
        )
    check_states(out.scene_flow_objects, 5, filtered=False)
    states = check_states(out.tracks_states, 5)
    assert [int(entry.id) for entry in out.tracks_objects.detections] == states["id"].tolist()
    arrows = {marker.id: marker.points for marker in out.tracks_markers.markers if marker.ns == "velocity"}
    assert set(arrows) == set(states["id"][states["moving"] == 1])
    assert max(end.z - start.z for start, end in arrows.values()) == pytest.approx(7, abs=0.4)
    odometry = bench.wait(lambda: bench.at("visual_odometry", START + 5 * PERIOD), 10)
    assert odometry.twist.twist.linear.x == pytest.approx(6, abs=0.1)
    assert (
        pixels(out.tracks_overlay).shape
        == cv2.imdecode(np.array(bench.received["tracks/overlay/compressed"][-1].data), 1).shape
    )

    run("replay", kitti, "--detections", kitti / "boxes.csv", "--out", tmp_path, "--backend", "cpu")
    replayed = json.loads((tmp_path / "objects.jsonl").read_text().splitlines()[-1])["objects"]
    expected = [entry["position"] + (entry["velocity"] or [np.nan] * 3) for entry in replayed if entry["position"]]
    np.testing.assert_allclose(states[["x", "y", "z", "vx", "vy", "vz"]].tolist(), expected, atol=1e-3)

    values = {entry.key: entry.value for entry in bench.diagnosed("").values}
    assert values["backend"].startswith("cpu")
    assert (values["ego_motion"], values["skipped_frames"].isdigit()) == ("vision", True)


def test_each_fault_is_named_and_the_node_carries_on(bench):
    bench.start("perception")
    bench.listen("tracks/states", "/diagnostics")
    assert "has had 0 messages" in bench.diagnosed("no images on /left/image_rect or /right/image_rect").message

    def fault(text, change):
        def send():
            messages = bench.messages(0, time.time_ns())
            change(messages)
            bench.send(messages)

        assert bench.diagnosed(text, send).level != bytes([0])

    def image(messages, **changes):
        kind, fields = messages["right/image_rect"]
        message = bench.types.make(kind, fields)
        for name, value in changes.items():
            setattr(message, name, value)
        messages["right/image_rect"] = kind, message

    def restamp(messages, topic, shift):
        kind, fields = messages[topic]
        message = bench.types.make(kind, fields)
        messages[topic] = kind, bench.types._filled(message, {"header": header(stamp_ns(message) + shift, "camera")})

    fault("/left/camera_info has had no message", lambda messages: messages.pop("left/camera_info"))
    fault("baseline is zero", lambda messages: messages.update({"right/camera_info": messages["left/camera_info"]}))
    bench.connect(["tracks/states"])
    fault("malformed image", lambda messages: image(messages, step=99999))
    fault("'64FC1' is not supported", lambda messages: image(messages, encoding="64FC1"))
    fault("nearest stamps are 40.0 ms apart", lambda messages: restamp(messages, "right/image_rect", 40_000_000))
    fault("not use now()", lambda messages: restamp(messages, "detections", 30_000_000))
    fault("stamps are zero", lambda messages: messages.update(bench.messages(0, 0)))
    check_states(bench.play(range(5), ["tracks/states"])["tracks/states"], 4)  # which is also a jump in time


def test_a_best_effort_compressed_camera_with_latched_calibration_and_late_boxes(bench):
    bench.start("scene_flow_node", "-r", "left/image_rect:=/cam/left", "-r", "right/image_rect:=/cam/right")
    bench.listen("scene_flow/objects")
    bench.send({topic: message for topic, message in bench.messages(0).items() if "info" in topic}, latched=True)
    late = []

    def send(messages):
        for side, skew in (("left", 0), ("right", 3_000_000)):
            image = messages[f"{side}/image_rect"][1]
            stamp = image.header["stamp"]["sec"] * 10**9 + image.header["stamp"]["nanosec"] + skew
            fields = {
                "header": header(stamp, "camera"),
                "format": "png",
                "data": cv2.imencode(".png", image.pixels[..., ::-1])[1].ravel(),
            }
            bench.publish(f"/cam/{side}/compressed", "sensor_msgs/msg/CompressedImage", fields, best_effort=True)
        late.append(messages["detections"])
        bench.publish("detections", *late[-4:][0])

    bench.connect(["scene_flow/objects"], send)
    check_states(bench.play(range(9), ["scene_flow/objects"], send)["scene_flow/objects"], 8, filtered=False)


def test_two_rigs_in_two_namespaces_one_of_them_a_single_camera(bench):
    bench.start("tracking_node", "-r", "__ns:=/rear")
    bench.start("perception", "-r", "__ns:=/front", baseline=1.08)
    bench.listen("flow", "tracks/instances", namespace="/rear/")
    bench.listen("depth/image_rect", namespace="/front/")

    def send(messages):
        bench.send({topic: message for topic, message in messages.items() if "right" not in topic}, "/rear/")
        bench.send(messages, "/front/")

    topics = ["/rear/flow", "/rear/tracks/instances", "/front/depth/image_rect"]
    bench.connect(topics, send)
    flow, instances, depth = map(bench.pixels, bench.play(range(3), topics, send).values())
    assert flow_error(flow, view(2), view(1)) < 1
    assert np.mean(best_overlaps(instances, view(2).instances, [true.id for true in near(2)])) > 0.65
    assert depth_error(depth / 2, view(2)) < 0.015


def test_tf_odometry_and_live_parameters(bench):
    bench.start(
        "perception", target_frame="base_link", base_frame="base_link", publish_odometry_tf=True, detection_wait=2
    )
    autoware = ["autoware/tracked_objects", "autoware/detected_objects"] * bool(
        importlib.util.find_spec("autoware_perception_msgs")
    )
    bench.listen("tracks/states", "depth/image_rect", "/diagnostics", *autoware)
    transforms = []
    bench.node.create_subscription(type(bench.types.make("tf2_msgs/msg/TFMessage", {})), "/tf", transforms.append, 10)
    bench.connect(["depth/image_rect"])
    bench.diagnosed("no transform from 'camera' to 'base_link'", lambda: bench.send(bench.messages(0, time.time_ns())))
    assert not bench.received["tracks/states"]

    bench.publish(*mount_message(0, "camera", 1.6), latched=True)
    camera_from_base = np.linalg.inv(rigid((0, 0, 0), (0, 0, 1.6)) @ BODY_FROM_OPTICAL)
    bench.connect(["tracks/states"])
    for frame in range(7):
        bench.publish(
            *odometry_message(
                "odometry", START + frame * PERIOD, "base_link", view(frame).world_from_camera @ camera_from_base
            )
        )
        bench.wait(lambda: bench.publishers["odometry"].get_subscription_count())
    out = bench.play(range(6), ["tracks/states", *autoware])
    assert out["tracks/states"].header.frame_id == "base_link"
    check_states(out["tracks/states"], 5, BODY_FROM_OPTICAL[:3, :3], 1.6)
    assert {entry.key: entry.value for entry in bench.diagnosed("").values}["ego_motion"] == "odometry"
    assert to_matrix(transforms[-1].transforms[0].transform)[:3, 3] == pytest.approx((3, 0, 0), abs=0.05)
    for topic in autoware:
        places = [entry.kinematics.pose_with_covariance.pose.position for entry in out[topic].objects]
        ahead = out[topic].objects[np.argmin([abs(place.y) for place in places])]
        assert ahead.kinematics.twist_with_covariance.twist.linear.x == pytest.approx(7, abs=0.4)

    client = bench.node.create_client(SetParameters, "/scene_flow_node/set_parameters")
    bench.wait(client.service_is_ready)
    changes = [
        Parameter(name, value=value).to_parameter_msg()
        for name, value in (("min_speed", 9.0), ("min_score", 2.0), ("baseline", 0.1))
    ]
    answer = client.call_async(SetParameters.Request(parameters=changes))
    bench.wait(answer.done)
    assert [result.successful for result in answer.result().results] == [True, False, False]
    assert not (read_cloud(bench.play([6], ["tracks/states"])["tracks/states"])["moving"] == 1).any()


def test_a_camera_that_outruns_the_node_is_skipped_and_counted(bench):
    bench.start("perception")
    bench.listen("tracks/states", "/diagnostics")
    bench.connect(["tracks/states"])
    burst = [bench.messages(0, START + n * PERIOD // 9) for n in range(40)]
    for messages in burst:
        bench.send(messages)
        time.sleep(0.003)
    bench.wait(lambda: bench.at("tracks/states", START + 39 * PERIOD // 9))
    assert int({entry.key: entry.value for entry in bench.diagnosed("").values}["skipped_frames"]) > 0


def test_a_changed_calibration_applies_at_once(bench):
    bench.start("scene_flow_node")
    bench.listen("depth/image_rect")
    bench.connect(["depth/image_rect"])
    wider = (
        CALIBRATIONS[0],
        replace(CALIBRATIONS[1], projection=tuple(np.multiply(CALIBRATIONS[1].projection, [1, 1, 1, 2] + [1] * 8))),
    )
    for frame in range(2):
        bench.send(bench.messages(frame, calibrations=wider))
        depth = bench.wait(lambda frame=frame: bench.at("depth/image_rect", START + frame * PERIOD))
    assert depth_error(bench.pixels(depth) / 2, view(1)) < 0.015


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"models": "/nowhere"}, "models.json"),
        ({"quality": "best"}, "must be one of"),
        ({"min_score": 3.0}, "min_score"),
    ],
)
def test_a_bad_setting_ends_the_node_with_its_cause(bench, setting, cause):
    assert bench.start("perception", **setting).wait(60) == 2
    assert cause in bench.log


def test_the_detector_node_copies_its_images_stamp(bench, tmp_path):
    from support.detector import write_detector

    bench.start("detector_node", detector_model=write_detector(tmp_path / "detector.onnx"))
    found = []
    bench.node.create_subscription(
        type(bench.types.make("vision_msgs/msg/Detection2DArray", {})), "detections", found.append, 10
    )
    bench.wait(lambda: found, meanwhile=lambda: bench.publish("left/image_rect", *bench.messages(3)["left/image_rect"]))
    assert stamp_ns(found[0]) == START + 3 * PERIOD
    assert [(entry.results[0].hypothesis.class_id, round(entry.bbox.size_x)) for entry in found[0].detections] == [
        ("car", 192)
    ]


@pytest.mark.parametrize("delay", [0.5, 1.2, 2.0])
def test_ctrl_c_during_start_up_is_quiet(bench, delay):
    node = bench.start("perception")
    time.sleep(delay)
    node.send_signal(signal.SIGINT)
    assert node.wait(20) in (0, -signal.SIGINT)


def test_an_engine_failure_is_reported_and_ends_the_process_for_a_restart(bench):
    breaking = (
        "from flowwalk_ros.perception.pipeline import Pipeline; from flowwalk_ros.errors import EngineError\n"
        "def fail(*_): raise EngineError('the GPU fell off the bus')\n"
        "Pipeline._step = fail\n"
        "from flowwalk_ros.nodes.entry import perception; perception()"
    )
    node = bench.spawn([sys.executable, "-c", breaking])
    bench.wait(lambda: node.poll() is not None, meanwhile=lambda: bench.send(bench.messages(0, time.time_ns())))
    assert node.returncode == 1
    assert "the GPU fell off the bus" in bench.log


@pytest.mark.parametrize("backend", ["auto", "tensorrt"])
def test_a_gpu_that_cannot_build_leaves_auto_on_the_cpu_and_ends_tensorrt_for_good(bench, backend):
    breaking = (
        "import pytest; from support.tensorrt_double import install\n"
        "install(pytest.MonkeyPatch()).builds_fail = True\n"
        "from flowwalk_ros.nodes.entry import perception; perception()"
    )
    paths = os.pathsep.join([bench.environment["PYTHONPATH"], str(Path(__file__).parents[1])])
    node = bench.spawn([sys.executable, "-c", breaking, "--ros-args", "-p", f"backend:={backend}"], PYTHONPATH=paths)
    bench.listen("tracks/states", "/diagnostics")
    if backend == "tensorrt":
        bench.wait(lambda: node.poll() is not None, meanwhile=lambda: bench.send(bench.messages(0, time.time_ns())))
        assert node.returncode == CANNOT_START
        assert "could not build" in bench.log
        return
    bench.connect(["tracks/states"])
    status = bench.diagnosed("in the place of the GPU: TensorRT could not build")
    assert status.hardware_id.startswith("cpu")
    assert status.level != status.OK
