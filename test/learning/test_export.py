import numpy as np
import pytest
import torch
from support.street import CAMERA, boxes, depth_error, play, velocity_errors, view

from flowwalk_ros.engines.cpu import CpuBackend
from flowwalk_ros.engines.models import QUALITIES, SHIPPED, Models
from flowwalk_ros.engines.networks import Networks
from flowwalk_ros.perception.images import grey
from flowwalk_ros.perception.pipeline import Pipeline
from flowwalk_ros.perception.settings import Settings
from flowwalk_training.networks.model import Model
from flowwalk_training.recipe import read_recipe
from flowwalk_training.tasks.objects import IMAGES, four_views
from flowwalk_training.tasks.task import Lesson
from flowwalk_training.torch_backend import TorchBackend


@pytest.mark.parametrize("quality", QUALITIES)
@pytest.mark.parametrize("checkpoint", ["default", "procedural"])
def test_pytorch_and_the_exported_models_agree(run, tmp_path, checkpoint, quality):
    """For `default` these are the shipped files, at another size than the one that they were traced at."""
    if checkpoint != "default":
        assert run("export", checkpoint, "--out", tmp_path)[0] == 0
    images = [grey(image) for seen in (view(3), view(2)) for image in (seen.left, seen.right)]
    corners, motion = (
        np.array([found.box for found in boxes(view(3))] * 2),
        np.linalg.inv(view(2).world_from_camera) @ view(3).world_from_camera,
    )
    networks = Networks(
        CpuBackend(exact=True).load(Models("" if checkpoint == "default" else tmp_path).graphs(quality, (768, 256)))
    )
    other, frame = networks.encode(*images[2:]), networks.encode(*images[:2])
    networks.walk(frame, other)
    exported = [
        *frame.disparity(),
        networks.flow()[0].transpose(2, 0, 1),
        *networks.objects(frame, other, corners, np.array(CAMERA.intrinsics), motion),
    ]

    arrays = {name: image[None] for name, image in zip(IMAGES, images, strict=True)} | {
        "intrinsics": CAMERA.intrinsics,
        "motion": motion,
        "available": [1, 1, 1],
        "boxes": corners,
    }
    batch, model = (
        {name: torch.tensor(np.array(values, np.float32))[None] for name, values in arrays.items()},
        Model.load(checkpoint),
    )
    with torch.no_grad():
        views = four_views(model, batch, Lesson(None, 0, QUALITIES[quality]))
        expected = [views.disparity, views.confidence, views.flow, *model.objects(views, batch["boxes"])]
    for ours, theirs in zip(exported, expected, strict=True):
        difference = np.abs(ours - theirs.squeeze().numpy())
        assert difference.mean() < 2e-3
        assert np.quantile(difference, 0.999) < 0.05


def test_the_shipped_weights_come_from_the_shipped_recipes():
    procedural, default = Model.load("procedural").history, Model.load("default").history
    stages = [stage for name in ("procedural", "default") for stage in read_recipe(name).stages]
    assert [
        type(stage)(**{key: value for key, value in record.items() if key not in ("seed", "data")})
        for stage, record in zip(stages, default, strict=True)
    ] == stages
    assert default[: len(procedural)] == procedural
    assert all(record["data"]["real_frames"] == record["data"]["photographs"] == 0 for record in procedural)


def test_a_damaged_checkpoint_is_refused(fails, tmp_path):
    (tmp_path / "cut.pt").write_bytes((SHIPPED / "default.pt").read_bytes()[:5000])
    assert "not a flowwalk checkpoint" in fails("export", tmp_path / "cut.pt", "--out", tmp_path)
    torch.save({"format": 2}, tmp_path / "new.pt")
    assert "newer flowwalk" in fails("export", tmp_path / "new.pt", "--out", tmp_path)


def test_the_pytorch_back_end_gives_the_pipelines_results():
    result = play(Pipeline(CAMERA, Settings(quality="fast"), TorchBackend("default", "cpu")), range(4))[-1]
    assert depth_error(result.depth, view(3)) < 0.015
    assert max(velocity_errors(result.objects, view(3), within=14)) < 0.6
