from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support.street import CALIBRATIONS, CAMERA, depth_error, view

from flowwalk_ros.errors import InputError
from flowwalk_ros.perception.camera import Camera, rigid
from flowwalk_ros.perception.rig.calibration import Calibration, Rig
from flowwalk_ros.perception.session import Session
from flowwalk_ros.perception.settings import Settings

LEFT, RIGHT = CALIBRATIONS


def changed(calibration, index, value):
    return replace(
        calibration, projection=(*calibration.projection[:index], value, *calibration.projection[index + 1 :])
    )


@pytest.fixture(scope="module")
def shared_session():
    return Session(Settings(backend="cpu"))


@pytest.fixture
def depth(shared_session):
    def step(calibrations, left=None, right=None, **settings):
        shared_session.settings = Settings(backend="cpu")
        shared_session.step(Calibration.pair(replace(CAMERA, fx=500.0)), view(0).left, view(0).right, 0)
        shared_session.settings = Settings(backend="cpu", **settings)
        return shared_session.step(
            calibrations, view(0).left if left is None else left, view(0).right if right is None else right, 1
        ).depth

    return step


@pytest.mark.parametrize("shift", [0.0, 44.9])
def test_a_zero_baseline_is_refused_until_the_setting_gives_one(depth, shift):
    same = changed(LEFT, 3, shift), changed(RIGHT, 3, shift)
    with pytest.raises(InputError, match=r"baseline is zero.*`baseline` setting"):
        depth(same)
    assert depth_error(depth(same, baseline=0.54), view(0)) < 0.015


def test_the_images_tell_a_wrong_sign_from_swapped_cameras(depth):
    with pytest.raises(InputError, match=r"in order.*baseline.*0\.54") as wrong_sign:
        depth((LEFT, changed(RIGHT, 3, -RIGHT.projection[3])))
    assert "swapped" not in str(wrong_sign.value)
    for calibrations in ((RIGHT, LEFT), CALIBRATIONS):
        with pytest.raises(InputError, match="swapped"):
            depth(calibrations, view(0).right, view(0).left)
    assert depth_error(depth(CALIBRATIONS), view(0)) < 0.015


@given(st.floats(200, 3000), st.floats(0.02, 2), st.floats(-100, 100), st.sampled_from([1, 2, 4]))
def test_the_baseline_is_the_difference_whatever_the_binning(focal, baseline, shift, binning):
    pair = Calibration.pair(Camera(1280, 720, focal, focal, 640, 360, baseline))
    camera = Rig(
        *(replace(changed(side, 3, side.projection[3] + shift), binning=(binning,) * 2) for side in pair)
    ).camera
    assert camera.baseline == pytest.approx(baseline)
    assert (camera.width, camera.fx) == pytest.approx((1280 / binning, focal / binning))


@given(st.lists(st.floats() | st.floats(-1000, 1000), min_size=24, max_size=24))
def test_any_numbers_give_a_plausible_camera_or_a_clear_error(numbers):
    try:
        camera = Rig(Calibration(96, 64, tuple(numbers[:12])), Calibration(96, 64, tuple(numbers[12:]))).camera
    except InputError:
        return
    assert 0 < camera.focal_baseline < 1e7


def test_millimetres_are_refused_with_a_hint():
    with pytest.raises(InputError, match=r"baseline of 60 m.*millimetres"):
        Rig(LEFT, changed(RIGHT, 3, -60 * CAMERA.fx))


@pytest.mark.parametrize("offset", [25, -17.5])
def test_differing_centres_are_removed_exactly_once(depth, offset):
    right = cv2.warpAffine(view(0).right, np.array([[1.0, 0, offset], [0, 1, 0]]), (768, 256))
    assert depth_error(depth((LEFT, changed(RIGHT, 2, CAMERA.cx + offset)), right=right), view(0)) < 0.015


def test_binning_and_a_region_describe_the_full_sensor():
    sensor = Calibration.pair(Camera(2000, 1000, 1040, 1040, 867, 424, 0.54))
    assert Rig(*(replace(side, binning=(2, 2), region=(100, 200, 1536, 512)) for side in sensor)).camera == CAMERA


def test_a_size_mismatch_prints_both_sizes(depth):
    with pytest.raises(InputError, match=r"768x256.*1935x1215"):
        depth([replace(side, width=1935, height=1215) for side in CALIBRATIONS])


def test_unrectified_images_are_reported_or_rectified(depth):
    images, calibrations = [], []
    for image, side, turn in ((view(0).left, LEFT, (0.008, 0.004, 0)), (view(0).right, RIGHT, (-0.008, -0.003, 0.004))):
        rotation, distortion = rigid(turn, (0, 0, 0))[:3, :3], np.array([-0.04, 0.01, 0, 0, 0])
        places = cv2.undistortPoints(
            CAMERA.pixels().reshape(-1, 1, 2), CAMERA.matrix, distortion, R=rotation, P=CAMERA.matrix
        )
        images.append(cv2.remap(image, places.reshape(256, 768, 2), None, cv2.INTER_CUBIC))
        calibrations.append(
            replace(side, matrix=tuple(CAMERA.matrix.flat), distortion=tuple(distortion), rotation=tuple(rotation.flat))
        )
    with pytest.raises(InputError, match=r"do not line up.*rectify"):
        depth(tuple(calibrations), *images)
    assert depth_error(depth(tuple(calibrations), *images, rectify=True), view(0)) < 0.015
    assert depth_error(depth(tuple(calibrations)), view(0)) < 0.015  # rectified images that still carry their D


def test_sizes_beyond_the_limits_are_refused():
    for width, height in ((20, 20), (9000, 100), (6000, 6000)):
        with pytest.raises(InputError, match="outside the limits"):
            Camera(width, height, 100, 100, 0, 0)


def test_real_calibration_files(data):
    outcomes = {}
    for folder in (path.parent for path in data.glob("field/calibrations/*/left.yaml")):
        files = [yaml.safe_load((folder / f"{side}.yaml").read_text()) for side in ("left", "right")]
        try:
            pair = [
                Calibration(file["image_width"], file["image_height"], tuple(file["projection_matrix"]["data"]))
                for file in files
            ]
            outcomes[folder.name] = f"{Rig(*pair).camera.baseline:.2f}"
        except InputError as error:
            outcomes[folder.name] = str(error)
    assert (outcomes["zed"], outcomes["oak_driver"]) == ("0.52", "0.29")
    assert "baseline of 10.8" in outcomes["oak_examples"]
