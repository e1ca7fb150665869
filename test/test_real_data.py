"""The shipped models on real recordings. Each bound is the OpenCV baseline's figure, or a target."""

import json

import numpy as np
import pytest

from flowwalk_ros.recordings.opening import Source


def evaluated(run, out, *arguments):
    assert run("evaluate", *arguments, "--out", out)[0] == 0
    stored = json.loads((out / "metrics.json").read_text())
    return stored["metrics"], stored["baseline"]


def test_kitti_2015(run, data, tmp_path):
    ours, theirs = evaluated(
        run, tmp_path, data / "dev/kitti2015", "--detections", data / "dev/detections/kitti2015_detr.csv"
    )
    assert (theirs["d1_noc"], theirs["fl_all"], theirs["mask_iou"]) == pytest.approx((7.35, 14.58, 0.616), rel=0.03)
    assert ours["d1_noc"] < 7.35
    assert ours["fl_all"] < 14.58
    assert ours["sf_all"] < 23.65
    assert ours["known_depth"] > 85
    assert ours["d1_noc_known"] < ours["d1_noc"] / 2


def test_kitti_2012_with_its_fast_drive_through_glare(run, data, tmp_path):
    assert evaluated(run, tmp_path, data / "dev/kitti2012")[0]["fl_all"] < 6.5


def test_the_van_and_the_cyclist_of_tracking_0000(run, data, tmp_path):
    ours, _ = evaluated(
        run,
        tmp_path,
        data / "dev/kitti_tracking",
        "--sequence",
        "0000",
        "--detections",
        data / "dev/detections/tracking_0000_detr.csv",
        "--duration",
        8,
    )
    assert ours["velocity_error/van"] < 0.7
    assert ours["velocity_error/cyclist"] < 0.7


def test_parked_cars_stay_parked(run, data, tmp_path):
    ours, _ = evaluated(run, tmp_path, data / "dev/kitti_tracking", "--sequence", "1")
    assert ours["parked_called_moving"] <= 2.5


def test_kitti_raw_rectified_and_not(run, fails, data, tmp_path):
    day = data / "field/kitti_raw/2011_09_26"
    first, second = Source(day / "2011_09_26_drive_0001_sync").open(truth=True).read()
    assert second.stamp_ns - first.stamp_ns == pytest.approx(1.03e8, rel=0.01)
    assert (np.linalg.inv(first.true_pose) @ second.true_pose)[:3, 3] == pytest.approx((0, 0, 1.35), abs=0.1)
    assert "rectify" in fails("replay", day / "2011_09_26_drive_0039_extract", "--out", tmp_path)
    assert run("replay", day / "2011_09_26_drive_0039_extract", "--out", tmp_path, "--rectify", "--depth")[0] == 0
    assert np.nanmedian(np.load(tmp_path / "depth/000001.npy")[-20:, 500:700]) == pytest.approx(
        6.2, abs=0.7
    )  # the road
