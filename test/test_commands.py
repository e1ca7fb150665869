import json
import os
import shutil
import signal
import subprocess
import sys
import time

import av
import numpy as np
import pytest
from rosbags.highlevel import AnyReader
from support.street import CALIBRATIONS, boxes, calibration_text, depth_error, view

from flowwalk_ros.cli.main import flowwalk
from flowwalk_ros.messages.sensors import read_cloud
from flowwalk_ros.recordings.detections_csv import write_detections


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
    monkeypatch.setattr("flowwalk_ros.detector.model.Detector.detect_in", lambda *_: seen.append(1) or [])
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
