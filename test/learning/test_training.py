import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
import yaml
from support.street import CAMERA, SCENE, view
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from flowwalk_ros.engines.models import QUALITIES
from flowwalk_ros.errors import InputError
from flowwalk_ros.evaluation.formulas import errors
from flowwalk_ros.perception.rig.images import grey
from flowwalk_ros.recordings.street import street_recording
from flowwalk_training.ablations import distractors
from flowwalk_training.data.corpus import Sources, prepare_corpus
from flowwalk_training.data.crops import match_crop, veiled
from flowwalk_training.data.store import load_example
from flowwalk_training.data.weak_labels import checked_disparity, checked_flow
from flowwalk_training.loop import Batches, StageModule, fit
from flowwalk_training.losses.photometric import photometric_error
from flowwalk_training.networks.blocks import double, warp
from flowwalk_training.networks.model import Model
from flowwalk_training.networks.objects import ObjectHead
from flowwalk_training.recipe import Stage, read_recipe
from flowwalk_training.self_labels import self_labelled
from flowwalk_training.tasks import objects
from flowwalk_training.tasks.task import Lesson

STARTS = np.stack(np.meshgrid(np.arange(16, 80, 4), np.arange(8, 40, 4)), -1).reshape(-1, 2) * 4 + 1.5
TINY = {
    "name": "tiny",
    "steps": 4,
    "tasks": ["matches", "clips"],
    "losses": {"stereo": 1, "cycle": 1},
    "batch": 1,
    "crop": [128, 64],
    "real_share": 1,
}


@pytest.fixture(scope="module")
def corpus():
    return prepare_corpus(Sources([street_recording(SCENE, 8)]), 6, 0)


def test_weak_labels_are_nearly_all_right():
    seen = view(3)
    disparity = checked_disparity(grey(seen.left), grey(seen.right))
    flow = checked_flow(CAMERA, grey(seen.left), grey(view(2).left), disparity)
    for labels, truth in ((disparity, CAMERA.focal_baseline / seen.depth), (flow, seen.flow_to(view(2)))):
        labelled = np.isfinite(np.atleast_3d(labels)[..., 0]) & np.isfinite(seen.depth)
        assert labelled.mean() > 0.5
        assert errors(labels, truth)[1][labelled].mean() < 0.05


def test_the_weights_own_labels_are_denser_than_sgbms_and_no_worse(corpus):
    frame, truth = corpus.runs[0][3], CAMERA.focal_baseline / view(3).depth
    relabelled = self_labelled([frame], Model.load("procedural"))
    weak, taught = (load_example(folder)["disparity"] for folder in (frame, relabelled[frame]))
    assert np.isfinite(taught).sum() > 1.03 * np.isfinite(weak).sum()
    assert errors(taught, truth)[1][np.isfinite(taught)].mean() < errors(weak, truth)[1][np.isfinite(weak)].mean()
    drawn = replace(corpus, runs=[[frame]], relabelled=relabelled).real(np.random.default_rng(0))
    np.testing.assert_array_equal(drawn["disparity"], taught)


@pytest.mark.parametrize("seed", range(4))
def test_a_crops_labels_follow_its_changes_of_geometry(corpus, seed):
    crop = {
        name: torch.from_numpy(values)[None].float()
        for name, values in match_crop(
            load_example(corpus.rendered[seed]), (384, 192), np.random.default_rng(seed)
        ).items()
    }
    left, other = (torch.nn.functional.avg_pool2d(crop[name], 2) for name in ("left", "other"))
    stereo = torch.cat([-crop["disparity"], 0 * crop["disparity"]], 1).nan_to_num() / 2
    for source, target, flow in (
        (crop["plain_left"], crop["plain_right"], stereo),
        (left, other, double(crop["flow"].nan_to_num() / 4)),
    ):
        mismatch = [
            photometric_error(source, warp(target, flow + torch.tensor([shift, 0]).view(1, 2, 1, 1))).mean()
            for shift in (0, -0.7, 0.7)
        ]
        assert np.argmin(mismatch) == 0


def test_a_label_a_little_beyond_the_horizon_can_be_cropped(corpus):
    example = load_example(corpus.rendered[0])
    example["disparity"] = np.full(example["left"].shape, -3, np.float32)
    crops = [match_crop(example, (128, 64), np.random.default_rng(seed)) for seed in range(150)]
    assert max(crop["disparity"].max() for crop in crops) > 30


def true_errors(model, corpus):
    """On crops of rendered scenes, whose truth none of these methods sees."""
    stage = Stage(name="truth", steps=1, tasks=["matches", "objects"], losses={"stereo": 1, "mask": 1}, batch=6)
    batch = Batches(corpus, stage, (9,))[0]
    with torch.no_grad():
        left, right, other = model.encode(batch["left"], batch["right"], batch["other"])
        walk = model.walk(left, other, True, regress=False)
        return {
            "disparity": (2 * model.stereo(left, right, 1).disparity - batch["disparity"]).abs().log1p().nanmean(),
            "matching": (4 * walk.flow - batch["flow"]).norm(dim=1).log1p().nanmean(),
            "distractors": np.mean(
                [
                    distractors(
                        left.stride4[[n]],
                        other.stride4[[n]],
                        STARTS,
                        batch["flow"][n, :, 8:40:4, 16:80:4].flatten(1).T.nan_to_num().numpy(),
                    )
                    for n in range(6)
                ]
            ),
            "regressed": (4 * model.walk(left, other, True).flow - batch["flow"]).norm(dim=1).log1p().nanmean(),
            "motion": objects.losses(model, Batches(corpus, stage, (9,))[1], Lesson(stage, 0, QUALITIES["fast"]))[
                "object_flow"
            ],
        }


@pytest.mark.parametrize(
    ("error", "stage"),
    [
        ("disparity", {"tasks": ["matches"], "losses": {"photometric": 10, "depth_smoothness": 0.3}}),
        ("distractors", {"tasks": ["matches"], "losses": {"descriptor": 1}, "real_share": 1}),
        (
            "matching",
            {
                "tasks": ["clips"],
                "losses": {"cycle": 1, "flow_smoothness": 1},
                "regressor": False,
                "longest_cycle": 3,
                "steps": 120,  # it must learn to match before any walker gets home
            },
        ),
        (
            "regressed",
            {
                "tasks": ["clips"],
                "losses": {"feature": 1, "census": 5, "boundary": 0.3, "flow_smoothness": 1},
                "unmasked": 0.6,
            },
        ),
        (
            "motion",
            {
                "tasks": ["motion"],
                "losses": {"box_photometric": 5, "frame_photometric": 5, "geometric": 1},
                "crop": (640, 256),
                "batch": 1,
            },
        ),
    ],
    ids=["view synthesis of depth", "descriptors", "cycle", "regressor", "view synthesis of motion"],
)
def test_each_method_alone_lowers_the_true_error(corpus, tmp_path, error, stage):
    torch.manual_seed(0)
    model = Model.load("procedural") if error in ("motion", "regressed") else Model()
    model.objects, model.walk = ObjectHead(), model.walk if error == "motion" else type(model.walk)()
    if error == "regressed":  # a new regressor leaves the walk's flow nearly as it is, so it is given errors to unlearn
        model.encoder.requires_grad_(False)
        for scale in model.walk.scales:
            torch.nn.init.normal_(scale.correct.weight, std=0.02)
    before = true_errors(model, corpus)[error]
    fit(
        StageModule(
            model,
            corpus,
            Stage(**{"name": "alone", "steps": 40, "batch": 2, "crop": (256, 128), "learning_rate": 1e-3} | stage),
            (0,),
        ),
        tmp_path,
        1,
        1,
    )
    assert true_errors(model, corpus)[error] < 0.97 * before


def recipe(folder, stage=None, **changes):
    (folder / "recipe.yaml").write_text(
        yaml.safe_dump({"start": "procedural", "stages": [TINY | (stage or {})]} | changes)
    )
    return folder / "recipe.yaml"


def test_train_export_and_use(run, fails, kitti, tmp_path):
    harmful = recipe(tmp_path, {"learning_rate": 0.05}, held_back=0.2)
    status, output, _ = run("train", kitti, "--recipe", harmful, "--out", tmp_path / "run")
    scores = json.loads((tmp_path / "run/scores.json").read_text())
    assert (status, scores["better"]) == (0, False)
    assert scores["after"]["stereo"] > scores["before"]["stereo"]
    assert "no better" in output
    events = EventAccumulator(str(tmp_path / "run/0-tiny")).Reload()
    assert events.Tags()["images"]
    assert "other settings" in fails("train", kitti, "--recipe", recipe(tmp_path), "--out", tmp_path / "run")

    run("train", kitti, "--recipe", recipe(tmp_path, {"learning_rate": 1e-4}), "--out", tmp_path / "gentle")
    assert run("export", tmp_path / "gentle", "--out", tmp_path / "models")[0] == 0
    assert run("replay", kitti, "--models", tmp_path / "models", "--out", tmp_path / "out", "--duration", 0.2)[0] == 0


def test_a_killed_run_resumes_to_the_same_weights(kitti, tmp_path):
    def command(name):
        return [
            sys.executable,
            "-m",
            "flowwalk_ros",
            "train",
            kitti,
            "--recipe",
            tmp_path / "recipe.yaml",
            "--out",
            tmp_path / name,
        ]

    recipe(tmp_path, {"steps": 60, "save_every": 10})
    with subprocess.Popen(command("killed"), stderr=subprocess.DEVNULL) as process:
        while not (tmp_path / "killed/0-tiny/resume.ckpt").exists():
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(signal.SIGKILL)
    assert not (tmp_path / "killed/checkpoint.pt").exists()
    assert "Resuming" in subprocess.run(command("killed"), check=True, capture_output=True, text=True).stderr
    subprocess.run(command("whole"), check=True, capture_output=True)
    torch.testing.assert_close(
        Model.load(tmp_path / "killed").state_dict(), Model.load(tmp_path / "whole").state_dict()
    )


def test_a_stage_added_to_a_recipe_carries_on_from_the_checkpoint(run, fails, kitti, tmp_path):
    run("train", kitti, "--recipe", recipe(tmp_path), "--out", tmp_path / "first")
    longer = ["train", kitti, "--recipe", recipe(tmp_path, stages=[TINY, TINY | {"name": "more"}]), "--out"]
    assert "last stages are" in fails(*longer, tmp_path / "second", "--skip", 1)
    assert "leaves none" in fails(*longer, tmp_path / "second", "--skip", 2)
    run(*longer, tmp_path / "second", "--skip", 1, "--checkpoint", tmp_path / "first")
    run(*longer, tmp_path / "whole")
    second, whole = Model.load(tmp_path / "second"), Model.load(tmp_path / "whole")
    assert second.history == whole.history
    torch.testing.assert_close(second.state_dict(), whole.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["papers", "gpu"])
def test_every_stage_of_the_long_recipes_runs(run, kitti, tmp_path, name):
    """With all their tasks and losses, for a few steps."""
    plan = read_recipe(name).model_dump(mode="json")
    for stage in plan["stages"]:
        tasks = list(dict.fromkeys(stage["tasks"]))
        stage.update(tasks=tasks, steps=2 * len(tasks), batch=1, varied_renders=min(stage["varied_renders"], 4))
    (tmp_path / "short.yaml").write_text(yaml.safe_dump(plan))
    arguments = ["train", kitti, "--recipe", tmp_path / "short.yaml", "--detections", kitti / "boxes.csv"]
    assert run(*arguments, "--out", tmp_path / "run")[0] == 0
    history = Model.load(tmp_path / "run").history
    assert [stage["name"] for stage in history[-len(plan["stages"]) :]] == [stage["name"] for stage in plan["stages"]]
    if name == "papers":
        assert not any(stage["data"]["renders"] or stage["losses"].keys() & {"flow", "descriptor"} for stage in history)
        assert "Leaving out stage motion" in run(*arguments[:-2], "--out", tmp_path / "boxless")[2]


def test_the_default_recipe_is_adapting_for_longer():
    amounts = {"steps", "learning_rate", "varied_renders"}
    adapt, default = (read_recipe(name).stages for name in ("adapt", "default"))
    assert [stage.model_dump(exclude=amounts) for stage in adapt] == [
        stage.model_dump(exclude=amounts) for stage in default[: len(adapt)]
    ]


def test_two_processes_train_together(run, kitti, tmp_path):
    arguments = ["train", kitti, "--recipe", recipe(tmp_path), "--out"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
    subprocess.run(
        [sys.executable, "-m", "flowwalk_ros", *arguments, tmp_path / "two", "--devices", "2"],
        env=environment,
        check=True,
        timeout=300,
    )
    run(*arguments, tmp_path / "one")
    start, one, two = (
        Model.load(path).encoder.context.weight for path in ("procedural", tmp_path / "one", tmp_path / "two")
    )
    assert not torch.equal(two, start)
    assert not torch.equal(two, one)  # the second process brought examples of its own


@pytest.mark.parametrize(
    ("stage", "cause"),
    [
        ({"crop": [100, 64]}, "multiple of 64"),
        ({"losses": {"stereo": 1}}, "task clips needs"),
        ({"step": 3}, "step: Extra"),
    ],
)
def test_a_bad_recipe_names_its_fault(tmp_path, stage, cause):
    with pytest.raises(InputError, match=cause):
        read_recipe(str(recipe(tmp_path, stage)))


def test_fog_takes_contrast_and_leaves_the_picture_and_its_labels(corpus):
    crop = match_crop(load_example(corpus.rendered[0]), (384, 192), np.random.default_rng(0))
    foggy = veiled(crop, np.random.default_rng(0))
    clear, dim = (np.diff(example["left"].astype(float)).ravel() for example in (crop, foggy))
    assert dim.std() < 0.65 * clear.std()
    assert np.corrcoef(clear, dim)[0, 1] > 0.8
    assert foggy["disparity"] is crop["disparity"]


def test_a_stage_names_the_renders_that_it_lacks(fails, tmp_path):
    (tmp_path / "recipe.yaml").write_text(
        "stages: [{name: a, steps: 1, tasks: [objects], losses: {mask: 1}, crowded: true}]"
    )
    assert "`crowded_renders: 0`" in fails("train", "--recipe", tmp_path / "recipe.yaml", "--out", tmp_path / "run")


def test_adapting_needs_a_recording(fails, tmp_path):
    assert "give at least one recording" in fails("train", "--out", tmp_path)
