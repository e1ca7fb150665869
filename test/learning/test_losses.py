"""Each loss is lowest at the true geometry."""

import cv2
import numpy as np
import pytest
import torch
from support.street import CAMERA, view
from torch.nn import functional

from flowwalk_ros.perception.camera import transform
from flowwalk_ros.perception.rig.images import grey
from flowwalk_training.ablations import distractors
from flowwalk_training.losses import descriptors, labels, photometric, random_walk, view_synthesis
from flowwalk_training.networks.blocks import convex_double, pixel_grid
from flowwalk_training.networks.model import Model
from flowwalk_training.networks.objects import ObjectEstimate, Views, crop_pixels, per_box, read
from flowwalk_training.networks.stereo import RowVolume
from flowwalk_training.networks.walk import Transition, WalkEstimate, local_similarity

NOW, BEFORE = view(3), view(2)
SHIFTS = [torch.tensor(shift).view(1, 2, 1, 1) for shift in ((1.0, 0), (-1.0, 0), (0, 1.0), (0, -1.0))]


def tensor(values, stride=1):
    values = cv2.resize(np.float32(values), None, fx=1 / stride, fy=1 / stride, interpolation=cv2.INTER_AREA)
    return torch.from_numpy(np.atleast_3d(values)).permute(2, 0, 1)[None]


LEFT, RIGHT, PREVIOUS = (grey(image) for image in (NOW.left, NOW.right, BEFORE.left))
DISPARITY, FLOW, BACK = CAMERA.focal_baseline / NOW.depth, NOW.flow_to(BEFORE), BEFORE.flow_to(NOW)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def model():
    return Model.load("default").requires_grad_(False)


@pytest.fixture(scope="module")
def features(model):
    return model.encode(tensor(LEFT), tensor(RIGHT), tensor(PREVIOUS))


def lowest_at_truth(loss, changes=SHIFTS):
    return all(loss(0) < loss(change) for change in changes)


def test_tiled_correlations_equal_plain_loops():
    first, second = torch.randn(2, 2, 5, 8, 32, generator=torch.Generator().manual_seed(0))
    padded = functional.pad(second, (16, 16, 2, 2))
    plain = [(first * padded[..., 2 + y : 10 + y, 16 + x : 48 + x]).sum(1) for y in range(-2, 3) for x in range(-2, 3)]
    torch.testing.assert_close(local_similarity(first, second, 2, 4), torch.stack(plain, 1))
    band = torch.stack([(first * padded[..., 2:10, 16 - d : 48 - d]).sum(1) for d in range(16)], 1)
    torch.testing.assert_close(RowVolume(first, second, 16, 8).band(), band)
    torch.testing.assert_close(
        RowVolume(first, second, 16, 8).at(torch.full((2, 1, 8, 32), 3.25))[:, 0], 0.75 * band[:, 3] + 0.25 * band[:, 4]
    )


def test_convex_upsampling_stays_within_its_neighbours():
    field = pixel_grid(torch.empty(1, 1, 4, 6))
    doubled = convex_double(field, torch.randn(1, 16, 4, 6) * 5)
    assert (doubled - (pixel_grid(doubled) - 0.5)).abs().max() <= 1.5 + 1e-5


def test_label_losses(model, features):
    stereo, walk = model.stereo(features[0], features[1], 1), model.walk(features[0], features[2], True)
    assert lowest_at_truth(lambda change: labels.stereo_loss(stereo, tensor(DISPARITY, 2) + change), (1, -1))
    assert lowest_at_truth(lambda change: labels.flow_loss(walk, tensor(FLOW, 4) + change))
    assert labels.stereo_loss(stereo, tensor(DISPARITY, 2) * np.nan) == 0
    assert lowest_at_truth(lambda change: labels.stereo_loss(stereo, tensor(DISPARITY, 2) + change, 1.5), (1, -1))


def test_the_outline_weight_counts_a_thin_thing_for_more_and_a_flat_wall_the_same(model, features):
    stereo, wall = model.stereo(features[0], features[1], 1), torch.full((1, 1, 128, 384), 10.0)
    assert labels.stereo_loss(stereo, wall, 2).item() == pytest.approx(labels.stereo_loss(stereo, wall).item())
    with_pole = tensor(DISPARITY, 2).index_fill(3, torch.arange(200, 204), 120)
    assert labels.stereo_loss(stereo, with_pole, 2) > 1.05 * labels.stereo_loss(stereo, with_pole)


def test_stereo_photometric_loss():
    assert lowest_at_truth(
        lambda change: photometric.stereo_photometric_loss(
            tensor(LEFT, 2), tensor(RIGHT, 2), (tensor(DISPARITY, 2) + change) / 2
        ),
        (0.5, -0.5),
    )


def test_volume_photometric_loss():
    def loss(change):
        logits = -5 * (torch.arange(24).view(1, -1, 1, 1) - tensor(DISPARITY, 8) / 8 - change) ** 2
        return photometric.volume_photometric_loss(tensor(LEFT, 2), tensor(RIGHT, 2), logits)

    assert lowest_at_truth(loss, (1, -1, 5))


def test_smoothness_is_free_on_planes_and_cheap_at_the_images_edges():
    plane, image = pixel_grid(torch.empty(1, 1, 16, 16)), torch.zeros(1, 1, 16, 16)
    step = (plane[:, :1] > 7).float()
    flat = photometric.smoothness_loss(plane, image)
    assert flat == pytest.approx(photometric.smoothness_loss(0 * plane, image))
    assert photometric.smoothness_loss(5 * step, 200 * step) < 1.1 * flat < photometric.smoothness_loss(5 * step, image)


def test_census_loss_even_in_other_light():
    for gain in (1, 0.6):
        assert lowest_at_truth(
            lambda change, gain=gain: random_walk.census_loss(
                tensor(LEFT, 2), gain * tensor(PREVIOUS, 2), (tensor(FLOW, 4) + change) / 4, tensor(BACK, 4) / 4
            )
        )


def test_feature_and_boundary_losses(model, features):
    def at(flow, estimate, change):
        steps = [
            step._replace(flow=(tensor(flow, 32 >> level) + change) / (32 >> level))
            for level, step in enumerate(estimate.transitions)
        ]
        return WalkEstimate(steps[-1].flow, estimate.confidence, steps)

    there, back = model.walk(features[0], features[2], True), model.walk(features[2], features[0], True)
    assert lowest_at_truth(
        lambda change: random_walk.feature_loss(
            features[0], features[2], at(FLOW, there, 3 * change), at(BACK, back, -3 * change)
        )
    )
    whole = tensor(FLOW, 4) / 4
    assert lowest_at_truth(
        lambda change: random_walk.boundary_loss(whole[..., 8:-8, 8:-8] + change, whole, tensor(BACK, 4) / 4)
    )


def test_the_cycle_loss_is_minus_the_log_of_the_return_probability():
    def step(shift, chance=1.0):
        """Half of `shift` is in the warp and half in the window, so that a mistake in either shows."""
        probability = torch.full((1, 25, 24, 48), 1e-9)
        probability[:, 12 + shift // 2], probability[:, 0] = chance, 1 - chance + 1e-9
        base = torch.tensor([shift / 2, 0]).view(1, 2, 1, 1).expand(1, 2, 24, 48)
        return Transition(base, probability.log(), 2 * base, 2 * base)

    def loss(forward, backward, home=0.0):
        return random_walk.cycle_loss(forward, backward, torch.tensor([home, 0]).view(1, 2, 1, 1))

    assert loss([step(2)], [step(2)], home=4) == pytest.approx(0, abs=0.01)
    assert loss([step(2)], [step(-2)], home=4) > 6
    assert loss([step(4), step(-2)], [step(-4), step(2)]) == pytest.approx(0, abs=0.2)
    assert loss([step(2, 0.5)], [step(-2)]) == pytest.approx(np.log(2), abs=0.01)
    assert loss([step(2)], [step(-4)]) > 6
    assert loss([step(2), step(2)], [step(-2), step(0)]) == pytest.approx(
        6.9 / 2, abs=0.1
    )  # only the longer cycle fails


@pytest.mark.parametrize("strategy", ["near", "interleaved", "spci"])
def test_the_descriptor_loss(features, strategy):
    def loss(change):
        torch.manual_seed(0)
        return descriptors.hinge_sd_loss(
            features[0].stride4, features[2].stride4, tensor(FLOW, 4) + 3 * change, strategy, 0.3
        )

    assert lowest_at_truth(loss)


def test_negatives_lie_back_along_the_motion_by_their_strategy():
    flow = torch.tensor([20.0, 0]).view(1, 2, 1, 1).expand(1, 2, 50, 50)
    near, interleaved, paced = (
        descriptors.negative_offsets(flow, 4, strategy, 0.5) for strategy in ("near", "interleaved", "spci")
    )
    assert 0.9 < near.norm(dim=1).min() <= near.norm(dim=1).max() < 2.01
    assert -20 < interleaved[:, 0].mean() < -17
    assert paced[:, 0].mean() == pytest.approx(interleaved[:, 0].mean() + 10, abs=1.5)


def test_a_boxs_own_intrinsics_give_the_same_rays():
    intrinsics, box = torch.tensor([CAMERA.intrinsics]), torch.tensor([[[100.0, 50, 220, 130]]])
    own, pixels = view_synthesis.box_intrinsics(intrinsics, box, 64)[0], per_box(crop_pixels(box, 64), 64)
    torch.testing.assert_close(
        (pixel_grid(pixels) - own[2:4, None, None]) / own[:2, None, None],
        (pixels - intrinsics[0, 2:4, None, None]) / intrinsics[0, :2, None, None],
    )


def test_view_synthesis_losses():
    car = max((true for true in NOW.objects if true.velocity[2] > 6), key=lambda true: true.pixels)
    motion, box = (
        np.linalg.inv(BEFORE.world_from_camera) @ NOW.world_from_camera,
        torch.tensor([[car.box]], dtype=torch.float32),
    )
    views = Views(
        tensor(LEFT),
        *[None] * 4,
        tensor(DISPARITY, 2),
        tensor(CAMERA.focal_baseline / BEFORE.depth, 2),
        None,
        None,
        torch.tensor([CAMERA.intrinsics]),
        torch.tensor(motion[None]).float(),
        None,
    )
    mask = per_box(read(tensor(NOW.instances == car.id), crop_pixels(box), 1)) * 20 - 10
    flow = (
        transform(np.linalg.inv(motion), NOW.points_in(BEFORE))
        - CAMERA.unproject(CAMERA.pixels(), np.minimum(NOW.depth, 1e6))
    )[NOW.instances == car.id].mean(0)

    def losses(change=(0, 0, 0), moving=mask):
        field = torch.tensor(flow + change).float().view(1, 3, 1, 1).expand(1, 3, 32, 32)
        return view_synthesis.motion_losses(views, tensor(PREVIOUS), box, ObjectEstimate(mask, moving, field))

    best = losses()
    for change in ((0.03, 0, 0), (-0.03, 0, 0), (0, 0.03, 0), (0, 0, 0.4), (0, 0, -0.4)):
        assert all(
            best[name] < losses(change)[name]
            for name in ("box_photometric", "frame_photometric", *["geometric"] * bool(change[2]))
        )
    for wrong_mask in (mask * 0 - 10, -mask, mask.roll(8, 3)):
        assert all(best[name] < losses(moving=wrong_mask)[name] for name in ("frame_photometric", "geometric"))


def test_distractors_are_the_cells_that_beat_the_true_match():
    source = functional.normalize(torch.randn(1, 16, 32, 32, generator=torch.Generator().manual_seed(0)))
    target, start, flow = source.roll(2, 3), np.array([[4 * 10 + 1.5, 4 * 16 + 1.5]]), np.array([[8.0, 0]])
    assert distractors(source, target, start, flow) == [0]
    target[..., 16, 12] *= -1
    assert distractors(source, target, start, flow) == [120]  # every other cell within 25 px
