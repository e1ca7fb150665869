import itertools
import json
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from support.street import CAMERA, view, write_image

from flowwalk_ros.engines.cpu import _CpuEngine
from flowwalk_ros.evaluation.fleet import evaluate_fleet, executor_for
from flowwalk_ros.evaluation.formulas import (
    Tally,
    angle_between,
    best_overlaps,
    boundary_accuracy,
    errors,
    region_similarity,
)
from flowwalk_ros.evaluation.job import Job, evaluate
from flowwalk_ros.evaluation.objects import score_objects
from flowwalk_ros.evaluation.report import write_report
from flowwalk_ros.offline.bag_output import convert
from flowwalk_ros.perception.result import ObjectState
from flowwalk_ros.perception.settings import Settings
from flowwalk_ros.recordings.kitti_truth import ground_velocity, read_labels
from flowwalk_ros.recordings.opening import Source
from flowwalk_ros.recordings.street import street_recording
from flowwalk_ros.street.layouts import demo_street
from flowwalk_ros.street.scene import TrueObject

CPU = Settings(backend="cpu")


def test_an_outlier_is_wrong_by_3_px_and_by_5_percent():
    truth, estimate = np.array([[10, 10, 100, 100, 10.0]]), np.array([[13, 13.1, 104, 106, np.nan]])
    assert errors(estimate, truth)[1].tolist() == [[False, True, False, True, True]]
    assert errors(np.array([[[3.0, 4]]]), np.zeros((1, 1, 2)))[0] == 5


def test_mask_measures():
    truth, predicted = np.zeros((100, 100), int), np.zeros((100, 100), int)
    truth[20:60, 20:60], truth[80:, 80:], predicted[20:60, 40:80] = 5, 6, 1
    assert best_overlaps(predicted, truth, [5, 6]) == [pytest.approx(1 / 3), 0]
    assert region_similarity(predicted == 1, truth == 5) == pytest.approx(1 / 3)
    assert boundary_accuracy(np.roll(truth == 5, 1, 1), truth == 5) == 1
    assert boundary_accuracy(truth == 6, truth == 5) == 0
    assert angle_between(np.array([1.0, 0, 0]), np.array([1.0, 0, 1])) == pytest.approx(45)


def test_means_pool_over_values_and_not_over_scenes():
    tally = Tally()
    for values in ([1.0], [4.0, 4.0]):
        tally.add("x", values)
        tally.add("x_rmse", np.multiply(values, 3))
    assert tally.means() == {"x": 3, "x_rmse": 3}


def test_object_measures():
    def true(number, speed, distance=15, clear=True):
        return TrueObject(
            number,
            "car",
            (50 * number, 0, 50 * number + 40, 40),
            np.array([0, 0, distance]),
            np.array([0, 0, speed]),
            clear,
        )

    truth = [true(0, 5), true(1, 3), true(2, 0), true(3, 0), true(4, 9, 45), true(5, 9, clear=False)]
    found = [
        ObjectState(
            n,
            "car",
            1,
            truth[n].box,
            velocity=np.array([0, 0, speed]),
            velocity_covariance=np.eye(3) * 0.1,
            moving=speed > 1,
        )
        for n, speed in ((0, 4.5), (2, 2), (3, 0), (4, 0))
    ]
    tally = Tally()
    score_objects(tally, found, truth, 0)
    means = tally.means()
    assert (
        means["velocity_error"] == means["velocity_error/10-20 m"] == (0.5 + 3) / 2
    )  # the missed one counts as at rest
    assert (means["velocity_error_found"], means["parked_called_moving"], means["movers_found"]) == (0.5, 50, 50)
    assert means["inside_95_ellipsoid"] == pytest.approx(200 / 3)


def test_true_velocity_from_kitti_labels_has_the_cameras_motion_removed(tmp_path):
    (tmp_path / "labels").write_text(
        "".join(f"{n} 7 Van 0 1 0 1 2 3 4 2 2 4 {0.1 * n} 1.5 {20 - 0.4 * n} 0\n" for n in range(5))
    )
    frames, poses = (
        read_labels(tmp_path / "labels", np.eye(4)),
        {n: np.eye(4) + np.diag([n], 3)[[1, 1, 0, 1]] for n in range(5)},
    )
    assert frames[0][0].position == pytest.approx((0, 0.5, 20))
    assert ground_velocity(frames, poses, 2, 7) == pytest.approx((1, 0, 6))
    assert np.isnan(ground_velocity(frames, poses, 1, 7)).all()


@pytest.fixture(scope="module")
def bags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bags")
    for seed in range(3, 7):
        convert(street_recording(demo_street(CAMERA, seed), 6).read(), folder / f"drive{seed}", CPU)
    return sorted(folder.iterdir())


def test_a_bags_truth_topics_are_scored(bags, tmp_path):
    summary = evaluate(Job(Source(bags[0]), tmp_path, CPU))
    ours, theirs = summary["metrics"], summary["baseline"]
    assert ours["velocity_error_found"] < theirs["velocity_error_found"]
    assert ours["ego_drift"] < 1
    assert ours["depth_abs_rel"] < 0.06
    assert ours["idf1"] > 0.9
    assert (tmp_path / "report.html").read_text().count("data:image/") >= 6


def test_label_free_scores_rank_a_worse_model_lower_and_compare_refuses_it(run, fails, kitti, tmp_path, monkeypatch):
    source, rng, bind = Source(kitti, detections=kitti / "boxes.csv"), np.random.default_rng(0), _CpuEngine.bind
    good = evaluate(Job(source, tmp_path / "good", CPU))["metrics"]

    def noisy(engine, buffers):
        clean, maps = (
            bind(engine, buffers),
            [buffers[name].numpy() for name in {"disparity", "flow"} & {*engine.outputs}],
        )

        def step():
            clean()
            for values in maps:
                values += np.random.default_rng(next(seeds)).normal(0, 1.5, values.shape)

        seeds = itertools.count(rng.integers(2**30))  # its own, since two engines run at once
        return step

    monkeypatch.setattr(_CpuEngine, "bind", noisy)
    bad = evaluate(Job(source, tmp_path / "bad", CPU))["metrics"]
    for name in ("stereo_synthesis_error", "flow_synthesis_error", "cycle_failures", "velocity_jitter"):
        assert bad[name] > good[name]
    assert bad["known_depth"] < good["known_depth"]
    assert "cycle_failures" in fails("compare", tmp_path / "good", tmp_path / "bad")
    assert run("compare", tmp_path / "good", tmp_path / "good")[0] == 0
    assert "cycle_failures" not in fails(
        "compare", tmp_path / "good", tmp_path / "bad", "--allow", "cycle_failures=100"
    )


def test_davis_layout(run, tmp_path):
    largest = max(view(0).objects, key=lambda true: true.pixels * (true.label == "car")).id
    for frame in range(4):
        write_image(tmp_path / f"JPEGImages/480p/street/{frame:05}.jpg", view(frame).left)
        write_image(
            tmp_path / f"Annotations/480p/street/{frame:05}.png", np.uint8(255) * (view(frame).instances == largest)
        )
    assert run("evaluate", tmp_path, "--out", tmp_path / "out")[0] == 0
    assert json.loads((tmp_path / "out/metrics.json").read_text())["metrics"]["davis_j"] > 0.8


def test_names_stay_text_in_the_report(tmp_path):
    name = "<script>alert(1)</script> $x_{$"
    summary = {
        "name": name,
        "problems": [name],
        "metrics": {f"velocity_error/{name}": 1.0},
        "baseline": {},
        "ranked_by": "x",
        "recordings": [{"name": name, "folder": 'a"b', "value": 1.0}],
    }
    write_report(tmp_path / "report.html", summary, [{"name": name, "points": [(0, 1, None)]}], [(name, b"")])
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert 'a"b' not in page
    assert "http" not in page.replace("http-equiv", "").split("base64")[0]


def without_times(summary):
    return {name: value for name, value in summary["metrics"].items() if not name.startswith("ms/")}


def test_a_fleet_pools_ranks_survives_a_bad_bag_and_skips_what_is_done(fails, bags, tmp_path):
    (tmp_path / "bad.mcap").write_text("words")
    own = shutil.copytree(bags[1], tmp_path / "own")
    arguments = "evaluate", bags[0], tmp_path / "bad.mcap", own, "--out", tmp_path / "out", "--workers", 1
    assert "bad.mcap" in fails(*arguments)
    summary = json.loads((tmp_path / "out/metrics.json").read_text())
    worst, best = (entry["value"] for entry in summary["recordings"])
    assert best < summary["metrics"]["velocity_error"] < worst

    written = (tmp_path / "out/drive3/metrics.json").stat().st_mtime_ns
    next(own.glob("*.mcap")).touch()
    fails(*arguments)
    assert (tmp_path / "out/drive3/metrics.json").stat().st_mtime_ns == written
    assert "already holds" in json.loads((tmp_path / "out/metrics.json").read_text())["failed"][1]


def test_a_cluster_that_loses_a_worker_gives_the_local_results(bags, tmp_path):
    distributed = pytest.importorskip("distributed")
    sources, job = [Source(bag) for bag in bags], Job(Source(bags[0]), tmp_path / "local", CPU)
    with ThreadPoolExecutor(1) as executor:
        local = evaluate_fleet(sources, job, executor)

    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None, processes=True) as cluster:
        command = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            cluster.scheduler_address,
            "--host",
            "127.0.0.1",
            "--nthreads",
            "1",
            "--no-nanny",
            "--no-dashboard",
            "--name",
        ]
        workers = [subprocess.Popen([*command, str(number)], stderr=subprocess.DEVNULL) for number in range(2)]
        killed = threading.Event()

        def kill_one_at_work():
            while not any(
                state.name in (0, "0") and state.processing for state in list(cluster.scheduler.workers.values())
            ):
                time.sleep(0.05)
            time.sleep(1)
            workers[0].kill()
            killed.set()

        try:
            cluster.wait_for_workers(2, timeout=120)
            threading.Thread(target=kill_one_at_work, daemon=True).start()
            with executor_for(cluster.scheduler_address, 1) as executor:
                remote = evaluate_fleet(sources, replace(job, out=tmp_path / "remote"), executor)
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert killed.is_set()
    assert not remote["failed"]
    assert without_times(remote) == pytest.approx(without_times(local), rel=1e-9)
