"""`predict`, `evaluate` on benchmarks, `propagate` and `benchmark`."""

import json
import os

import cv2
import numpy as np
import pytest
from PIL import Image
from support.street import CAMERA, boxes, calibration_text, fresh_pipeline, play, view, write_image

from flowwalk_ros.evaluation.formulas import best_overlaps, errors, region_similarity
from flowwalk_ros.recordings.detections_csv import write_detections
from flowwalk_ros.recordings.kitti_benchmark import decode_disparity, decode_flow, encode_disparity, encode_flow
from flowwalk_ros.recordings.tables import read_table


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


def test_evaluate_on_middlebury_whose_files_have_a_scale_that_is_not_one(run, tmp_path):
    scene, truth = tmp_path / "set/room", np.float32(CAMERA.focal_baseline / view(2).depth)
    for name, image in (("im0", view(2).left), ("im1", view(2).right), ("mask0nocc", np.uint8(255) * (truth > 9))):
        write_image(scene / f"{name}.png", image)
    (scene / "disp0GT.pfm").write_bytes(b"Pf\n768 256\n-0.003922\n" + truth[::-1].tobytes())
    assert run("evaluate", scene.parent, "--out", tmp_path / "out")[0] == 0
    ours = json.loads((tmp_path / "out/metrics.json").read_text())["metrics"]
    disparity = play(fresh_pipeline(), [2])[0].dense_disparity
    assert ours["over_1px"] == pytest.approx(100 * (abs(disparity - truth) > 1)[truth > 0].mean(), abs=0.1)
    assert ours["over_1px_known"] < ours["over_1px"]
    assert min(ours["known_depth"], ours["inside_depth_uncertainty"]) > 80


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


def test_the_benchmark_takes_a_recording_and_counts_waits_and_bytes(run, fails, kitti, tmp_path):
    arguments = ["benchmark", kitti, "--detections", kitti / "boxes.csv", "--quality", "fast", "--rounds", 1]
    assert run(*arguments, "--out", tmp_path / "figures.json")[0] == 0
    (row,) = json.loads((tmp_path / "figures.json").read_text())["rows"]
    assert (row["frames"], row["size"], row["waits"]) == (kitti.name, "768x256", 2)
    assert row["objects"] == round(np.mean([len(boxes(view(frame))) for frame in range(6)]))
    assert 0 < row["ms"]["python"] < row["ms"]["step"]
    assert 0 < row["download_bytes"] < 100_000 < 2 * 768 * 256 < row["upload_bytes"]
    assert "fewer than two" in fails(*arguments, "--duration", 0.05)
