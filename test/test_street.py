import cv2
import numpy as np
import pytest
from support.street import CAMERA, view

from flowwalk_ros.perception.camera import rigid, transform
from flowwalk_ros.perception.rig.images import grey
from flowwalk_ros.street.crowding import crowded
from flowwalk_ros.street.layouts import random_street
from flowwalk_ros.street.scene import Arc, Body, Finish, Part, Scene
from flowwalk_ros.street.textures import procedural_atlas


def mismatch(image, other, flow):
    places = (CAMERA.pixels() + flow).astype(np.float32)
    warped = cv2.remap(grey(other).astype(np.float32), places, None, cv2.INTER_LINEAR, borderValue=np.nan)
    return np.nanmean(np.minimum(np.abs(warped - grey(image)), 10))


@pytest.mark.parametrize("seed", range(5))
def test_images_agree_best_at_the_true_disparity_and_flow(seed):
    scene = random_street(CAMERA, np.random.default_rng(seed), procedural_atlas())
    scene = crowded(scene, np.random.default_rng(seed)) if seed > 2 else scene
    now, later = scene.view(0), scene.view(0.1)
    stereo = np.dstack([-CAMERA.focal_baseline / now.depth, np.zeros_like(now.depth)])
    for other, flow in ((now.right, stereo), (later.left, now.flow_to(later))):
        at_truth = mismatch(now.left, other, flow)
        assert all(
            at_truth < mismatch(now.left, other, flow + shift) for shift in ((0.5, 0), (-0.5, 0), (0, 0.5), (0, -0.5))
        )


def test_a_cube_is_exactly_where_it_was_put():
    cube = Body([Part((0, -1, 0), (2, 2, 2), Finish((1, 1, 1), 0, 50, 0.2))], Arc(0, 11, np.pi / 2, 3), "car")
    ground = Body([Part((0, 0.5, 0), (900, 1, 900), Finish((1, 1, 1), 0, 50, 0.2))])
    scene = Scene(
        CAMERA,
        Arc(speed=5),
        rigid((0, 0, 0), (0, -1, 0)),
        [ground, cube],
        procedural_atlas(),
        np.array([0, -1.0, 0, 0.5, 1, -2, 12]),
    )
    seen = scene.view(0)
    (true,) = seen.objects
    assert seen.depth[seen.instances == 1] == pytest.approx(10)
    assert true.box == pytest.approx((383.5 - 52, 112 - 52, 383.5 + 52, 112 + 52), abs=1)
    assert true.position == pytest.approx((0, 0, 11))
    assert true.velocity == pytest.approx((3, 0, 0))
    assert seen.depth[216, 10] == pytest.approx(520 / 104)
    assert seen.depth[0, 0] == np.inf


def test_flow_and_velocity_tell_the_same_story():
    now, later = view(0), view(1)
    back = np.linalg.inv(now.world_from_camera) @ later.world_from_camera
    moved = transform(back, now.points_in(later)) - CAMERA.unproject(CAMERA.pixels(), np.minimum(now.depth, 1e6))
    for true in now.objects:
        if true.label == "car":
            assert moved[now.instances == true.id].mean(0) * 10 == pytest.approx(true.velocity, abs=0.01)
