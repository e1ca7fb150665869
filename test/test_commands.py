import json
import os
import shutil
import signal
import subprocess
import sys
import time

import av
import cv2
import numpy as np
import pytest
from PIL import Image
from rosbags.highlevel import AnyReader
from support.street import CALIBRATIONS, CAMERA, boxes, calibration_text, depth_error, view, write_image

from flowwalk_ros.cli.main import flowwalk
from flowwalk_ros.evaluation.metrics import best_overlaps, errors, region_similarity
from flowwalk_ros.messages.sensors import read_cloud
from flowwalk_ros.recordings.detections_csv import write_detections
from flowwalk_ros.recordings.kitti_benchmark import decode_disparity, decode_flow, encode_disparity, encode_flow
from flowwalk_ros.recordings.tables import read_table


def lines(folder):
    return [json.loads(line) for line in (folder / "objects.jsonl").read_text().splitlines()]


def test_in_the_demo_every_mover_within_30_m_is_within_1_m_per_s(run, tmp_path):
    from flowwalk_ros.street.layouts import demo_street

    status, output, _ = run("demo", "--out", tmp_path)
    assert status == 0
    assert str(tmp_path / "video.mp4") in output
    sightings, scene = 0, demo_street()
    for line in lines(tmp_path)[1:]:
        for true in scene.view(line["frame"] / 10).objects:
            if true.clear and np.linalg.norm(true.velocity) > 0 and np.linalg.norm(true.position) < 30:
                found = min(line["objects"], key=lambda entry: np.abs(np.subtract(entry["box"], true.box)).sum())
                assert np.linalg.norm(found["velocity"] - true.velocity) < 1, (line["frame"], true)
                sightings += 1
    assert sightings > 150
    rows = json.loads((tmp_path / "truth.json").read_text())["objects"]
    assert max(row["mean error"] for row in rows if row["true speed"]) < 1
    with av.open(str(tmp_path / "video.mp4")) as video:
        frames = list(video.decode(video=0))
    assert (len(frames), frames[-1].time) == (60, pytest.approx(5.9))


def test_replay_writes_what_it_promises(run, kitti, tmp_path):
    assert run("replay", kitti, "--detections", kitti / "boxes.csv", "--out", tmp_path, "--depth", "--bag")[0] == 0
    first, *_, last = lines(tmp_path)
    assert (last["frame"], last["stamp_ns"]) == (5, 500_000_000)
    assert all(entry["velocity"] is None and entry["moving"] is None for entry in first["objects"])
    ahead = max((entry for entry in last["objects"] if entry["velocity"]), key=lambda entry: entry["velocity"][2])
    assert (ahead["class"], ahead["moving"], len(ahead["velocity_covariance"])) == ("car", True, 9)
    assert ahead["velocity"] == pytest.approx((0, 0, 7), abs=0.4)
    assert depth_error(np.load(tmp_path / "depth/000005.npy"), view(5)) < 0.015
    timing = json.loads((tmp_path / "timing.json").read_text())
    assert 0 < timing["median_ms"] <= timing["p99_ms"]
    assert {"flowwalk", "models", "settings"} <= timing.keys()
    with AnyReader([tmp_path / "bag"]) as bag:
        *_, (connection, _, data) = bag.messages(bag.topics["/tracks/states"].connections)
        assert np.nanmax(read_cloud(bag.deserialize(data, connection.msgtype))["vz"]) == pytest.approx(
            ahead["velocity"][2], abs=1e-4
        )


def test_a_folder_its_bag_and_a_second_run_give_the_same_objects(run, kitti, tmp_path):
    assert run("convert", kitti, tmp_path / "bag", "--detections", kitti / "boxes.csv")[0] == 0
    run("replay", kitti, "--detections", kitti / "boxes.csv", "--out", tmp_path / "folder")
    for name in ("once", "twice"):
        run("replay", tmp_path / "bag", "--out", tmp_path / name)
    assert (tmp_path / "once/objects.jsonl").read_bytes() == (tmp_path / "twice/objects.jsonl").read_bytes()
    assert lines(tmp_path / "once") == lines(tmp_path / "folder")


def test_start_duration_and_stride_keep_the_boxes_of_skipped_frames(run, kitti, tmp_path):
    write_detections(tmp_path / "boxes.csv", [(2, boxes(view(2)))])
    run(
        "replay",
        kitti,
        "--detections",
        tmp_path / "boxes.csv",
        "--out",
        tmp_path,
        "--start",
        0.1,
        "--duration",
        0.4,
        "--stride",
        2,
    )
    assert [line["frame"] for line in lines(tmp_path)] == [1, 3]
    assert "bicycle" in [entry["class"] for entry in lines(tmp_path)[1]["objects"]]


def test_a_parameter_file_applies_and_options_beat_it(run, fails, kitti, tmp_path):
    (tmp_path / "rig.yaml").write_text("/**:\n  ros__parameters:\n    baseline: 1\n    target_frame: map\n")
    arguments = "replay", kitti, "--params-file", tmp_path / "rig.yaml", "--duration", 0.1, "--depth", "--out"
    run(*arguments, tmp_path / "file")
    run(*arguments, tmp_path / "option", "--baseline", 0.5)
    assert np.nanmedian(
        np.load(tmp_path / "file/depth/000000.npy") / np.load(tmp_path / "option/depth/000000.npy")
    ) == pytest.approx(2)
    (tmp_path / "rig.yaml").write_text("/**:\n  ros__parameters:\n    min_score: high\n")
    assert "`min_score` must be of type float" in fails(*arguments, tmp_path / "bad")


def test_bad_input_ends_in_one_line_and_leaves_nothing(fails, kitti, tmp_path):
    copy, out = shutil.copytree(kitti, tmp_path / "copy"), tmp_path / "out"
    assert "does not exist" in fails("replay", tmp_path / "nothing", "--out", out)
    assert "nothing.csv: No such file" in fails("replay", kitti, "--detections", tmp_path / "nothing.csv", "--out", out)
    assert "is not a bag" in fails("replay", kitti / "calib.txt", "--out", out)
    (tmp_path / "fake.mcap").write_text("words")
    assert "cannot be read" in fails("replay", tmp_path / "fake.mcap", "--out", out)
    (copy / "calib.txt").write_text(calibration_text(CALIBRATIONS[:1] * 2))
    assert "baseline" in fails("replay", copy, "--out", out, "--video", "--bag", "--depth")
    (copy / "calib.txt").write_text(calibration_text())
    for old, new in (("image_0", "spare"), ("image_1", "image_0"), ("spare", "image_1")):
        (copy / old).rename(copy / new)
    assert "swapped" in fails("replay", copy, "--out", out)
    (copy / "calib.txt").unlink()
    assert "calib.txt" in fails("replay", copy, "--out", out)
    assert not list(out.glob("*"))


@pytest.mark.parametrize("frame", [0, 3])
def test_a_malformed_image_is_named_and_the_other_frames_are_kept(fails, kitti, tmp_path, frame):
    copy = shutil.copytree(kitti, tmp_path / "copy")
    (copy / f"image_0/00000{frame}.png").write_bytes(b"not a picture")
    assert f"00000{frame}.png is not a readable image" in fails("replay", copy, "--out", tmp_path)
    assert [line["frame"] for line in lines(tmp_path)] == [number for number in range(6) if number != frame]


def test_convert_and_detect_keep_the_frames_around_a_malformed_image(run, fails, kitti, tmp_path):
    from support.detector import write_detector

    copy, model = shutil.copytree(kitti, tmp_path / "copy"), write_detector(tmp_path / "detector.onnx")
    (copy / "image_0/000001.png").write_bytes(b"not a picture")
    for command, out in (("detect", "boxes.csv"), ("replay", "replayed")):
        assert "frames skipped: 1" in fails(command, copy, "--out", tmp_path / out, "--detector", model)
    assert [row[0] for row in (tmp_path / "boxes.csv").read_text().split()[1:]] == list("02345")
    assert [line["frame"] for line in lines(tmp_path / "replayed")] == [0, 2, 3, 4, 5]
    assert "frames skipped: 1" in fails("convert", copy, tmp_path / "bag")
    assert run("replay", tmp_path / "bag", "--out", tmp_path / "again")[1].startswith("5 frames")


def test_the_detector_sees_only_the_chosen_frames(run, kitti, tmp_path, monkeypatch):
    from support.detector import write_detector

    seen = []
    monkeypatch.setattr("flowwalk_ros.perception.detector.Detector.detect_in", lambda *_: seen.append(1) or [])
    model = write_detector(tmp_path / "detector.onnx")
    run("replay", kitti, "--out", tmp_path, "--detector", model, "--start", 0.2, "--stride", 2)
    assert len(seen) == len(lines(tmp_path)) == 2


def test_a_result_is_replaced_only_when_asked(run, fails, kitti, tmp_path):
    arguments = "replay", kitti, "--out", tmp_path, "--duration"
    run(*arguments, 0.2, "--depth")
    for command in ((*arguments, 0.1), ("demo", "--out", tmp_path)):
        assert "already holds" in fails(*command)
    assert len(lines(tmp_path)) == 2
    assert run(*arguments, 0.1, "--overwrite")[0] == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["objects.jsonl", "timing.json"]
    assert "not an earlier bag" in fails("convert", kitti, tmp_path, "--overwrite")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_killed_run_leaves_nothing_that_looks_complete(tmp_path, how):
    command = [sys.executable, "-m", "flowwalk_ros", "replay", "street", "--out", tmp_path, "--depth"]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        while not list(tmp_path.glob(".*/*.npy")):
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(how)
        assert "Traceback" not in process.communicate()[1]
    assert not [name for name in os.listdir(tmp_path) if how == signal.SIGINT or not name.startswith(".partial")]


@pytest.fixture(scope="module")
def benchmark_folder(tmp_path_factory):
    """Scene 1 has all four images, scene 2 one pair, and scene 3 the two left ones."""
    root, now, later = tmp_path_factory.mktemp("kitti2015") / "training", view(2), view(3)
    images = {"2_10": now.left, "3_10": now.right, "2_11": later.left, "3_11": later.right}
    for scene, names in ((1, images), (2, ("2_10", "3_10")), (3, ("2_10", "2_11"))):
        for name in names:
            write_image(root / f"image_{name[0]}/{scene:06}{name[1:]}.png", images[name])
        (root / "calib_cam_to_cam").mkdir(exist_ok=True)
        (root / f"calib_cam_to_cam/{scene:06}.txt").write_text(calibration_text(names=("P_rect_02", "P_rect_03")))
    solid, speeds = now.depth < 80, {true.id: np.linalg.norm(true.velocity) for true in now.objects}
    for kind in ("noc", "occ"):
        write_image(root / f"disp_{kind}_0/000001_10.png", encode_disparity(CAMERA.focal_baseline / now.depth) * solid)
        write_image(
            root / f"disp_{kind}_1/000001_10.png",
            encode_disparity(CAMERA.focal_baseline / now.points_in(later)[..., 2]) * solid,
        )
        write_image(
            root / f"flow_{kind}/000001_10.png",
            encode_flow(np.where(solid[..., None], now.flow_to(later), np.nan))[..., ::-1],
        )
    write_image(
        root / "instance/000001_10.png", np.where(now.instances > 0, now.instances + 26 * 256, 0).astype(np.uint16)
    )
    write_image(
        root / "obj_map/000001_10.png",
        (now.instances * np.isin(now.instances, [n for n in speeds if speeds[n]])).astype(np.uint8),
    )
    write_detections(root / "boxes.csv", [(1, boxes(now)), (2, boxes(now))])
    return root


@pytest.mark.parametrize(
    ("method", "most_outliers"), [("scene", 0.06), ("walk", 0.15), ("nonparametric", 0.35), ("wide", 0.25)]
)
def test_predict_writes_what_each_scenes_images_allow(run, benchmark_folder, tmp_path, method, most_outliers):
    assert (
        run(
            "predict",
            benchmark_folder.parent,
            "--out",
            tmp_path,
            "--detections",
            benchmark_folder / "boxes.csv",
            "--flow",
            method,
        )[0]
        == 0
    )
    written = {
        folder.name: sorted(int(file.name[:6]) for file in folder.iterdir())
        for folder in tmp_path.glob("*/")
        if folder.is_dir()
    }
    assert written == {"disp_0": [1, 2], "disp_1": [1], "flow": [1, 3], "masks": [1, 2]}
    for folder, truth_folder, decode, most in (
        ("disp_0", "disp_occ_0", decode_disparity, 0.06),
        ("disp_1", "disp_occ_1", decode_disparity, 0.07),
        ("flow", "flow_occ", lambda stored: decode_flow(stored[..., ::-1]), most_outliers),
    ):
        estimate, truth = (
            decode(cv2.imread(str(path / "000001_10.png"), -1))
            for path in (tmp_path / folder, benchmark_folder / truth_folder)
        )
        assert np.isfinite(estimate).all()
        assert errors(estimate, truth)[1][view(2).depth < 80].mean() < most
    large = [true.id for true in view(2).objects if true.pixels > 600]
    assert (
        np.mean(best_overlaps(cv2.imread(str(tmp_path / "masks/000002_10.png"), -1), view(2).instances, large)) > 0.75
    )


def test_evaluate_on_a_benchmark(run, benchmark_folder, tmp_path):
    assert run("evaluate", benchmark_folder, "--out", tmp_path)[0] == 0
    stored = json.loads((tmp_path / "metrics.json").read_text())
    ours, theirs = stored["metrics"], stored["baseline"]
    assert max(ours["d1_all"], ours["d2_all"], ours["fl_all"]) <= ours["sf_all"] < theirs["sf_all"]
    assert min(ours["sf_all_bg"], ours["sf_all_fg"]) <= ours["sf_all"] <= max(ours["sf_all_bg"], ours["sf_all_fg"])
    assert ours["mask_iou"] > theirs["mask_iou"]
    assert ours["object_direction_median"] < 5
    assert ours["object_speed_median"] < 0.2


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frames")
    for frame in range(6):
        write_image(folder / f"frame{frame + 7}.png", view(frame).left)
    return folder


@pytest.mark.parametrize("mode", ["L", "P", "RGB"])
def test_propagate_carries_several_masks_in_the_form_that_they_came(run, frames, tmp_path, mode):
    first = Image.fromarray(view(0).instances.astype(np.uint8))
    if mode != "L":
        first.putpalette([channel for value in range(256) for channel in (value, value * 7 % 256, 0)])
    first.convert(mode).save(tmp_path / "first.png")
    assert run("propagate", frames, tmp_path / "first.png", "--out", tmp_path / "out")[0] == 0
    assert len(os.listdir(tmp_path / "out")) == 6
    with Image.open(tmp_path / "out/frame12.png") as last:
        assert last.mode == mode
        ids = np.atleast_3d(np.array(last))[..., 0]
    large = [true.id for true in view(5).objects if true.pixels > 1500]
    assert len(large) > 1
    assert min(region_similarity(ids == number, view(5).instances == number) for number in large) > 0.7


def test_propagate_carries_keypoints(run, frames, tmp_path):
    points = cv2.goodFeaturesToTrack(view(0).left[..., 1], 60, 0.01, 15)[:, 0].astype(int)
    truth = points + view(0).flow_to(view(5))[points[:, 1], points[:, 0]]
    (tmp_path / "first.csv").write_text("id,x,y\n" + "".join(f"p{n},{x},{y}\n" for n, (x, y) in enumerate(points)))
    assert run("propagate", frames, tmp_path / "first.csv", "--out", tmp_path / "out")[0] == 0
    found = np.array(
        read_table(
            tmp_path / "out/frame12.csv", ("id", "x", "y"), lambda row: [float(row[axis] or "nan") for axis in "xy"]
        )
    )
    inside = ((truth > 0) & (truth < (768, 256))).all(1)
    correct = np.linalg.norm(found - truth, axis=1)[inside] < 5
    print(f"PCK at 5 px: {correct.sum()} of {len(correct)}")
    assert correct.mean() > 0.7


def test_the_benchmark_reports_ratios_and_accuracy(run, tmp_path):
    assert (
        run(
            "benchmark",
            "--size",
            "384x192",
            "--objects",
            0,
            "--objects",
            10,
            "--quality",
            "fast",
            "--rounds",
            1,
            "--out",
            tmp_path / "figures.json",
        )[0]
        == 0
    )
    rows = json.loads((tmp_path / "figures.json").read_text())["rows"]
    assert [row["objects"] for row in rows] == [0, 10]
    assert rows[1]["ratio"] == rows[1]["ms"]["step"] / rows[1]["ms"]["opencv"]
    assert rows[1]["outliers"]["flowwalk_d1"] < rows[1]["outliers"]["opencv_half_d1"]


@pytest.mark.parametrize("name", flowwalk.commands)
def test_each_command_shows_an_example(run, name):
    assert f"Example: flowwalk {name}" in run(name, "--help")[1]


def test_a_missing_extra_names_the_command_that_adds_it(fails, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "pip install '.[cluster]'" in fails(
        "evaluate", "street", "--out", tmp_path, "--scheduler", "tcp://127.0.0.1:1"
    )


def test_detect_and_replay_with_an_onnx_detector(run, fails, kitti, tmp_path):
    from support.detector import write_detector

    model = write_detector(tmp_path / "detector.onnx")
    assert "flowwalk get-detector" in fails("detect", kitti, "--out", tmp_path / "boxes.csv")
    assert "is not an ONNX model" in fails(
        "detect", kitti, "--out", tmp_path / "boxes.csv", "--detector", kitti / "calib.txt"
    )
    assert run("detect", kitti, "--out", tmp_path / "boxes.csv", "--detector", model, "--stride", 5)[0] == 0
    assert (tmp_path / "boxes.csv").read_text().split()[1:] == [
        f"{frame},192.0,128.0,384.0,192.0,0.9,car" for frame in (0, 5)
    ]
    run("replay", kitti, "--out", tmp_path, "--detector", model, "--duration", 0.1)
    assert [entry["box"] for entry in lines(tmp_path)[0]["objects"]] == [[192, 128, 384, 192]]


def test_record_hands_the_presets_topics_to_ros2_bag(tmp_path):
    (tmp_path / "ros2").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "ros2").chmod(0o755)
    command = [sys.executable, "-m", "flowwalk_ros", "record", "--camera", "oak", "--out", "my drive"]
    said = subprocess.run(
        command, env=os.environ | {"PATH": str(tmp_path)}, check=True, capture_output=True, text=True
    ).stdout
    assert said.startswith(
        "bag record --storage mcap --output=my drive /oak/left/image_raw /oak/right/image_raw /oak/left/camera_info"
    )
    assert said.endswith("/detections /odometry /tf /tf_static\n")
