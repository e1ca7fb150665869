import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support.street import CAMERA, boxes, depth_error, play, velocity_errors, view

from flowwalk_ros.engines.cpu import CpuBackend
from flowwalk_ros.engines.models import QUALITIES, SHIPPED, SHIPPED_FOLDERS, Models
from flowwalk_ros.engines.networks import HostNetworks
from flowwalk_ros.perception.objects.cuboid import DISPARITY_ERROR
from flowwalk_ros.perception.pipeline import Pipeline
from flowwalk_ros.perception.rig.images import grey
from flowwalk_ros.perception.settings import Settings
from flowwalk_training.networks.model import Model
from flowwalk_training.networks.objects import Views
from flowwalk_training.recipe import LOSSES, read_recipe
from flowwalk_training.run import recorded_stages
from flowwalk_training.tasks.scenes import maps_of
from flowwalk_training.torch_backend import TorchBackend

FIRST_RELEASE = "430636b"


def check_agreement(checkpoint, models, quality):
    """At another size than the one that the graphs were traced at."""
    images = [grey(image) for seen in (view(3), view(2)) for image in (seen.left, seen.right)]
    corners = np.array([found.box for found in boxes(view(3))] * 2)
    motion = np.linalg.inv(view(2).world_from_camera) @ view(3).world_from_camera
    backend = CpuBackend("f32")
    networks = HostNetworks(backend.device, backend.load(Models(models).graphs(quality, (768, 256))))
    networks.encode(*images[2:])
    networks.encode(*images[:2])
    exported = [
        *networks.disparity(),
        networks.flow().transpose(2, 0, 1),
        *networks.objects(corners, np.array(CAMERA.intrinsics), motion),
    ]

    intrinsics, step, available, given, *pairs = (
        torch.tensor(np.array(values, np.float32))[None]
        for values in (CAMERA.intrinsics, motion, [1, 1, 1], corners, *(image[None] for image in images))
    )
    model = Model.load(checkpoint)
    with torch.no_grad():
        views = Views(*maps_of(model, torch.cat(pairs, 1), QUALITIES[quality]), intrinsics, step, available)
        expected = [views.disparity, views.confidence, views.flow, *model.objects(views, given)]
    for ours, theirs in zip(exported, expected, strict=True):
        difference = np.abs(ours - theirs.squeeze().numpy())
        assert difference.mean() < 2e-3
        assert np.quantile(difference, 0.999) < 0.05


def check_street(pipeline):
    result = play(pipeline, range(4))[-1]
    assert depth_error(result.depth, view(3)) < 0.015
    assert max(velocity_errors(result.objects, view(3), within=14)) < 0.6
    return result


@pytest.mark.parametrize("quality", QUALITIES)
@pytest.mark.parametrize("name", SHIPPED_FOLDERS)
def test_the_shipped_models_agree_with_their_checkpoints(name, quality):
    check_agreement(name, name, quality)
    assert json.loads((SHIPPED_FOLDERS[name] / "models.json").read_text())["training"] == Model.load(name).history


def test_the_shipped_weights_come_from_the_shipped_recipes_in_one_line_of_descent():
    procedural, default = Model.load("procedural"), Model.load("default")
    assert recorded_stages(default) == [*read_recipe("procedural").stages, *read_recipe("default").stages]
    assert default.history[: len(procedural.history)] == procedural.history
    assert not any(record["data"]["real_frames"] for record in procedural.history)
    assert default.history[-1]["data"]["real_frames_with_boxes"] > 100
    papers = {"descriptor", *LOSSES["clips"], *LOSSES["motion"]} - {"coarse_census"}  # which is not theirs
    for stages in (recorded_stages(procedural), read_recipe("default").stages):
        assert papers <= {name for stage in stages for name, weight in stage.losses.items() if weight}


def test_the_first_releases_checkpoint_and_its_own_export_still_run(run, tmp_path):
    root = Path(__file__).parents[2]
    wanted = ["package.xml", "flowwalk_ros/*.py", "flowwalk_ros/models/procedural.pt", "training"]
    archive = subprocess.run(["git", "archive", FIRST_RELEASE, *wanted], cwd=root, capture_output=True)
    if archive.returncode:
        pytest.skip("the repository's history is not here")
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=tmp_path, check=True)
    (tmp_path / "training").rename(tmp_path / "flowwalk_training")
    script = """
from pathlib import Path
from flowwalk_training import export
export.export(export.Model.load("procedural"), Path("then"))"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert not (tmp_path / "then/ranges.json").exists()

    checkpoint = tmp_path / "flowwalk_ros/models/procedural.pt"
    assert run("export", checkpoint, "--out", tmp_path / "now")[0] == 0
    for folder in (tmp_path / "then", tmp_path / "now"):
        check_agreement(checkpoint, folder, "accurate")
        result = check_street(Pipeline(CAMERA, Settings(backend="cpu", models=str(folder))))
        pixels = np.nanmedian(result.depth_uncertainty * result.disparity / result.depth)
        assert pixels == pytest.approx(np.hypot(0.51, DISPARITY_ERROR), abs=0.01)


def test_a_damaged_checkpoint_is_refused(fails, tmp_path):
    (tmp_path / "cut.pt").write_bytes((SHIPPED / "default.pt").read_bytes()[:5000])
    assert "not a flowwalk checkpoint" in fails("export", tmp_path / "cut.pt", "--out", tmp_path)
    torch.save({"format": 3}, tmp_path / "new.pt")
    assert "newer flowwalk" in fails("export", tmp_path / "new.pt", "--out", tmp_path)


def test_the_pytorch_back_end_gives_the_pipelines_results():
    check_street(Pipeline(CAMERA, Settings(quality="fast"), TorchBackend("default", "cpu")))
