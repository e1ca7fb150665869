"""What the tasks draw, and what their losses can and cannot be fooled by."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.street import CAMERA, SCENE, view
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from flowwalk_ros.errors import FlowwalkError, InputError
from flowwalk_ros.perception.rig.images import grey
from flowwalk_ros.recordings.street import street_recording
from flowwalk_training.data.corpus import Sources, prepare_corpus
from flowwalk_training.data.crops import clip_crop, match_crop
from flowwalk_training.data.rendered import exposed
from flowwalk_training.data.store import load_example, save_example
from flowwalk_training.data.weather import harsh
from flowwalk_training.loop import Batches, lesson_at
from flowwalk_training.losses.labels import too_near_loss
from flowwalk_training.networks.model import Model
from flowwalk_training.networks.objects import crop_pixels, read
from flowwalk_training.networks.walk import Transition, WalkEstimate
from flowwalk_training.recipe import LOSSES, Stage
from flowwalk_training.tasks import clips, objects

HEAD = Stage(name="head", steps=400, tasks=["objects"], losses={"mask": 1}, batch=2)


def middle_of_each_box(image, boxes):
    """Stands in for a mask teacher. It finds nothing in the first box."""
    instances = np.zeros(image.shape, np.uint16)
    for number, box in enumerate(boxes[1:], 2):
        left, top, right, bottom = (box + np.tile(box[2:] - box[:2], 2) * (0.2, 0.2, -0.2, -0.2)).astype(int)
        instances[top:bottom, left:right] = number
    return instances


@pytest.fixture(scope="module")
def corpus():
    return prepare_corpus(Sources([street_recording(SCENE, 4)], mask_teacher=middle_of_each_box), 4, 0)


@pytest.fixture(scope="module")
def model():
    return Model.load("procedural").requires_grad_(False)


def standing_still(source, target, fine, regress):
    """A walk that goes by position alone: each walker stays in its cell, whatever the images show."""
    steps = []
    for level in source[:1:-1]:
        flow = torch.zeros_like(level[:, :2])
        logits = 30 * functional.one_hot(torch.tensor(12), 25).view(1, 25, 1, 1) + flow[:, :1]
        steps.append(Transition(flow, logits, flow, flow))
    return WalkEstimate(functional.interpolate(flow, scale_factor=2.0), flow[:, :1], steps)


@pytest.mark.parametrize("step", [0, 5], ids=["two frames", "four frames"])
def test_a_walk_cannot_return_by_position(corpus, model, step):
    stage = Stage(name="walk", steps=6, tasks=["clips"], losses={"cycle": 1}, rendered_clips=True, batch=8)
    batch, (_, lesson) = Batches(corpus, stage, (0,))[step], lesson_at(stage, step)
    cheat = type("Cheat", (), {"encode": model.encode, "walk": staticmethod(standing_still)})()
    torch.manual_seed(0)
    never = -np.log(1e-3)
    assert clips.losses(cheat, batch, lesson)["cycle"] == pytest.approx(never, abs=0.01)
    assert clips.losses(model, batch, lesson)["cycle"] < 0.75 * never
    unmoved = batch | {"home_shift": 0 * batch["home_shift"]}
    assert clips.losses(cheat, unmoved, lesson)["cycle"] == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_home_is_the_first_frame_moved_by_its_shift(seed):
    crop = clip_crop([grey(view(n).left) for n in (0, 1)], (256, 128), np.random.default_rng(seed))
    moved = np.roll(crop["frames"][0], crop["home_shift"].ravel().astype(int), (1, 0))
    assert np.corrcoef(moved[32:-32, 32:-32].ravel(), crop["home"][0, 32:-32, 32:-32].ravel())[0, 1] > 0.97


def test_what_is_nearer_than_the_least_range_teaches_doubt(corpus):
    example = load_example(corpus.rendered[0])
    disparity = np.where(np.arange(640) < 320, 400, 10) + 0 * example["disparity"]
    crop = match_crop(example | {"disparity": disparity}, (384, 192), np.random.default_rng(0))
    assert np.array_equal(crop["too_near"] == 1, np.isnan(crop["disparity"]))
    confidence = torch.zeros(1, 1, 48, 96, requires_grad=True)
    too_near_loss(confidence, torch.from_numpy(crop["too_near"])[None]).backward()
    assert (confidence.grad[..., 0] > 0).all()
    assert (confidence.grad[..., -1] == 0).all()


@pytest.mark.parametrize("seed", range(6))
def test_harsh_conditions_leave_the_picture_and_its_labels(corpus, seed):
    crop = match_crop(load_example(corpus.rendered[0]), (384, 192), np.random.default_rng(0))
    spoilt = harsh(crop, np.random.default_rng(seed))
    assert 0.7 < np.corrcoef(crop["left"].ravel(), spoilt["left"].ravel())[0, 1] < 0.9995
    assert (spoilt["left"].shape, spoilt["left"].dtype) == (crop["left"].shape, np.uint8)
    assert spoilt["flow"] is crop["flow"]


def test_an_open_shutter_blurs_the_near_road_and_not_the_distance():
    (sharp, _), (blurred, _) = exposed(view(0), 0), exposed(view(0), 0.03)
    far = view(0).depth > 40

    def detail(image, where):
        return np.abs(np.gradient(image.astype(float), axis=0))[where].mean()

    assert detail(blurred, np.s_[-20:]) < 0.7 * detail(sharp, np.s_[-20:])
    assert detail(blurred, far) > 0.9 * detail(sharp, far)


def test_kept_results_give_the_same_losses_as_fresh_ones(corpus, model):
    batches, kept, drawn = Batches(corpus, HEAD, (0,)), {}, 0
    while len(kept) == drawn * HEAD.batch:  # until a scene comes up again
        batch, lesson = batches[drawn], replace(lesson_at(HEAD, drawn)[1], kept=kept)
        found, drawn = objects.losses(model, batch, lesson), drawn + 1
    assert drawn < 30
    torch.testing.assert_close(found, objects.losses(model, batch, replace(lesson, kept={})), rtol=0, atol=0)


def test_nothing_is_kept_while_the_other_networks_learn(corpus, model):
    stage = Stage(name="all", steps=2, tasks=["objects", "matches"], losses={"mask": 1, "stereo": 1}, batch=1)
    _, lesson = lesson_at(stage, 0)
    objects.losses(model, Batches(corpus, stage, (0,))[0], replace(lesson, kept=(kept := {})))
    assert not kept


def covered(batch):
    """The share of each box that its own object fills, and that any does."""
    ids = read(batch["instances"], crop_pixels(batch["boxes"], margin=0).round(), 1)[:, 0].round()
    return (ids == batch["ids"][..., None]).float().mean(2), (ids > 0).float().mean(2)


def test_a_teachers_masks_stay_with_their_boxes_and_teach_no_motion(corpus, model):
    stage = HEAD.model_copy(update={"real_share": 1, "batch": 4})
    batch = Batches(corpus, stage, (0,))[0]
    assert covered(batch)[0].median() == pytest.approx(0.6**2, abs=0.06)
    assert objects.losses(model, batch, lesson_at(stage, 0)[1])["object_flow"] == 0
    assert corpus.summary(stage)["real_frames_with_masks"] == 3
    for entry in corpus.boxed:
        assert np.unique(load_example(entry.masks)["instances"]).tolist() == list(range(len(entry.boxes) + 1))


def test_false_boxes_hold_no_road_user(corpus):
    batches = [Batches(corpus, HEAD, (0,))[step] for step in range(30)]
    false = torch.cat([covered(batch)[1][batch["ids"] < 0] for batch in batches])
    assert len(false) > 3
    assert false.max() < 0.1


def test_the_mask_teacher_needs_boxes():
    with pytest.raises(InputError, match="needs boxes"):
        prepare_corpus(Sources(mask_teacher=middle_of_each_box), 0, 0)


def test_sam_outlines_the_rendered_cars():
    pytest.importorskip("transformers")
    from flowwalk_training.teacher import teach_masks

    seen = view(3)
    cars = [true for true in seen.objects if true.label == "car" and true.pixels > 0.005 * CAMERA.width * CAMERA.height]
    try:
        taught = teach_masks(grey(seen.left), np.array([true.box for true in cars]))
    except FlowwalkError as error:
        pytest.skip(str(error))
    assert cars
    for number, true in enumerate(cars, 1):
        ours, truth = taught == number, seen.instances == true.id
        assert (ours & truth).sum() / (ours | truth).sum() > 0.8


@pytest.mark.parametrize("task", LOSSES)
def test_a_step_neither_reads_the_device_nor_copies_to_it(corpus, task):
    """A GPU replays each step as a graph, which cannot hold either. A tensor on `meta` has no values to read."""

    class NoHostTensors(TorchDispatchMode):
        def __torch_dispatch__(self, operation, _, arguments=(), options=None):
            assert operation is not torch.ops.aten.lift_fresh.default
            found = operation(*arguments, **(options or {}))
            assert not isinstance(found, torch.Tensor) or found.is_meta, operation
            return found

    stage = Stage(name="all", steps=9, tasks=[task], losses=dict.fromkeys(LOSSES[task], 1), rendered_clips=True)
    batch = {name: values.to("meta") for name, values in Batches(corpus, stage, (0,))[8].items()}
    (kind, lesson), model = lesson_at(stage, 8), Model().to("meta")
    with NoHostTensors():
        losses = kind.losses(model, batch, replace(lesson, pace=torch.zeros((), device="meta")))
        sum(losses.values()).backward()
    assert losses.keys() == set(LOSSES[task])


def test_a_stage_takes_in_renders_as_they_come_and_favours_the_newer():
    stage = HEAD.model_copy(update={"steps": 100, "varied_renders": 6, "opening_renders": 2})
    counts = [stage.renders_at(step) for step in range(stage.steps)]
    assert (counts[0], counts[-10], counts) == (2, 6, sorted(counts))
    corpus, rng = prepare_corpus(Sources(), 0, 0, 0, 6).for_stage(stage), np.random.default_rng(0)
    for step in (0, 99):
        corpus.varied.wait_for(counts[step])
        drawn = Counter(corpus.at_step(stage, step).render(rng, ["left"])["left"].filename for _ in range(300))
        assert sorted(drawn) == [str(folder / "left.npy") for folder in corpus.rendered[: counts[step]]]
        assert drawn[max(drawn)] > 2 * drawn[min(drawn)]


def test_an_example_that_another_process_stored_first_stays(tmp_path):
    for value in (1, 2):
        save_example(tmp_path / "example", left=np.array([value]))
    assert load_example(tmp_path / "example")["left"].tolist() == [1]
    assert len(list(tmp_path.iterdir())) == 1
