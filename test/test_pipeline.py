import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.street import (
    CAMERA,
    PERIOD,
    SCENE,
    SCENERY,
    boxes,
    check_first_velocities,
    depth_error,
    drive,
    flow_error,
    fresh_pipeline,
    play,
    velocity_errors,
    view,
)

from flowwalk_ros.errors import InputError
from flowwalk_ros.evaluation.formulas import best_overlaps
from flowwalk_ros.evaluation.objects import match_objects
from flowwalk_ros.perception.camera import Camera, rotation_vector
from flowwalk_ros.perception.detections import Detection, overlaps
from flowwalk_ros.perception.pipeline import Pipeline
from flowwalk_ros.perception.settings import Settings
from flowwalk_ros.street.layouts import demo_street
from flowwalk_ros.street.props import Props
from flowwalk_ros.street.scene import Arc, Body

PROPS = Props(np.random.default_rng(5), len(SCENE.atlas))


def near(seen, within=20):
    return [true for true in seen.objects if true.clear and np.linalg.norm(true.position) < within]


@pytest.fixture(scope="module")
def results():
    return play(fresh_pipeline(), range(8))


def test_depth_and_both_flows(results):
    assert depth_error(results[-1].depth, view(7)) < 0.015
    assert np.isnan(results[-1].depth[np.isinf(view(7).depth)]).mean() > 0.9
    assert flow_error(results[-1].flow, view(7), view(6)) < 1.0
    assert flow_error(results[-1].scene_flow, view(7), view(6)) < 0.25


def test_ego_motion(results):
    truth = np.linalg.inv(view(0).world_from_camera) @ view(7).world_from_camera
    error = np.linalg.inv(truth) @ results[-1].world_from_camera
    assert np.linalg.norm(error[:3, 3]) < 0.01 * np.linalg.norm(truth[:3, 3])
    assert np.linalg.norm(rotation_vector(error)) < 1e-3
    assert results[-1].ground.height == pytest.approx(1.6, abs=0.06)


def test_objects(results):
    result, seen = results[-1], view(7)
    matches = match_objects(result.objects, seen.objects)
    assert max(velocity_errors(result.objects, seen)) < 0.5
    assert np.mean(best_overlaps(result.instances, seen.instances, [true.id for true in near(seen)])) > 0.75
    assert set(np.unique(result.instances)) <= {0, *(found.id for found in result.objects)}
    for true in near(seen):
        found = matches[true.id]
        assert found.id == match_objects(results[0].objects, view(0).objects)[true.id].id
        assert found.moving == (np.linalg.norm(true.velocity) > 0)
        assert np.linalg.norm(found.position - true.position) < 0.9
        assert np.nanmedian(result.velocity[seen.instances == true.id], 0) == pytest.approx(true.velocity, abs=0.5)
    assert np.nanmax(np.abs(result.velocity[result.instances == 0])) == 0


def test_velocity_is_unknown_on_the_first_frame_and_measured_on_the_second(results):
    assert results[0].objects
    assert all(found.velocity is None and found.moving is None for found in results[0].objects)
    assert np.isnan(results[0].flow).all()
    assert np.isnan(results[0].velocity).all()
    check_first_velocities(results[1].objects, view(1))


def test_the_same_input_gives_the_same_output(results):
    again = play(fresh_pipeline(), range(8))[-1]
    np.testing.assert_array_equal(again.depth, results[-1].depth)
    np.testing.assert_array_equal(again.velocity, results[-1].velocity)


def test_no_real_frame_waits_for_the_compiler():
    command = [sys.executable, "-m", "support.late_compiles"]
    assert subprocess.check_output(command, cwd=Path(__file__).parent, text=True).strip() == "[]"


def test_tracks_carry_on_between_boxes():
    results = play(fresh_pipeline(), range(8), lambda seen: boxes(seen) if seen.time == 0 else None)
    assert max(velocity_errors(results[-1].objects, view(7))) < 0.6
    assert {found.label for found in match_objects(results[-1].objects, near(view(7))).values()} <= {
        "car",
        "bicycle",
        "person",
    }


def test_late_boxes_apply_at_their_own_time_even_for_a_skipped_frame():
    pipeline = fresh_pipeline(find_movers=False)
    assert not play(pipeline, [0, 1, 3, 4], lambda _: None)[-1].objects
    pipeline.add_detections(2 * PERIOD, boxes(view(2)))
    result = play(pipeline, [5], lambda _: None)[0]
    matches = match_objects(result.objects, view(5).objects)
    for true in near(view(5)):
        assert matches[true.id].box == pytest.approx(true.box, abs=0.2 * (true.box[3] - true.box[1]))
    check_first_velocities(result.objects, view(5))


def test_several_late_batches_give_each_object_one_track():
    pipeline = fresh_pipeline(find_movers=False)
    play(pipeline, range(5), lambda _: None)
    for frame in (3, 1, 4):
        pipeline.add_detections(frame * PERIOD, boxes(view(frame)))
    result = play(pipeline, [5], lambda _: None)[0]
    for true in near(view(5)):
        assert np.count_nonzero(overlaps(np.array([true.box]), np.array([o.box for o in result.objects])) > 0.5) == 1


def test_a_result_read_after_later_steps_is_still_that_frames():
    names, pipeline = ("depth", "flow", "scene_flow", "velocity", "instances"), fresh_pipeline()
    result = play(pipeline, range(4))[-1]
    at_once, objects = [getattr(result, name) for name in names], result.objects
    kept, *_, newest = play(fresh_pipeline(), range(8))[3:]
    for name, expected in zip(names, at_once, strict=True):
        assert not np.array_equal(getattr(newest, name), expected, equal_nan=True)
        np.testing.assert_array_equal(getattr(kept, name), expected)
    ends = [kept.trails[found.id][-1] for found in kept.objects]
    np.testing.assert_allclose(ends, [found.position for found in objects], atol=1e-9)


def test_movers_are_found_without_any_boxes_and_parked_cars_are_not():
    bodies = [Body(PROPS.vehicle(), Arc(-4, 15, np.pi / 2, 5), "car"), Body(PROPS.vehicle(), Arc(5, 14), "car")]
    *_, (seen, result) = drive(replace(SCENE, bodies=SCENERY + bodies), np.arange(5) / 10, detections=lambda _: None)
    (found,) = result.objects
    assert found.label == "unknown"
    assert found.velocity == pytest.approx(seen.objects[0].velocity, abs=0.7)


def test_an_id_survives_a_second_behind_a_van():
    bodies = [
        Body(PROPS.cyclist(), Arc(-4.6, 17, np.pi / 2, 3.5), "bicycle"),
        Body(PROPS.vehicle("van"), Arc(0, 11), "car"),
    ]
    scene, ids = replace(SCENE, bodies=SCENERY + bodies, path=Arc(speed=0.3)), []
    for seen, result in drive(scene, np.arange(27) / 10):
        rider = [true for true in seen.objects if true.label == "bicycle" and true.detectable]
        ids.append(match_objects(result.objects, rider)[rider[0].id].id if rider else None)
        if not any(true.label == "bicycle" for true in seen.objects):
            assert [found.label for found in result.objects] == ["car"]
    assert ids.count(None) >= 6
    assert len(set(ids) - {None}) == 1
    assert ids[-1] is not None


def test_cars_that_the_walk_loses_are_mostly_found_by_search_and_otherwise_unknown(monkeypatch):
    pipeline, errors = fresh_pipeline(), []
    graphs = pipeline._graphs
    guessless = [*graphs._inspecting(), graphs.measuring.head.velocities.zero_, *graphs._measuring()]
    monkeypatch.setattr(graphs, "measure", pipeline.backend.device.capture(guessless))
    for seed in range(1, 7):
        car = Body(Props(np.random.default_rng(seed), len(SCENE.atlas)).vehicle(), Arc(-3, 12, np.pi / 2, 18), "car")
        pipeline.reset()
        *_, (seen, result) = drive(replace(SCENE, bodies=[*SCENERY, car]), [0, 0.1], pipeline)
        errors += velocity_errors(result.objects, seen)
    assert all(error < 0.7 or error == np.inf for error in errors)
    assert np.isfinite(errors).sum() >= 5


def test_an_id_survives_while_its_car_leaves_the_image():
    ids = {}
    for seen, result in drive(SCENE, np.arange(28, 36) / 10):
        for number, found in match_objects(result.objects, [true for true in seen.objects if true.detectable]).items():
            assert ids.setdefault(number, found.id) == found.id


def test_a_turning_vehicle_has_a_yaw_rate_and_its_centres_velocity():
    van = Body(PROPS.vehicle("van"), Arc(1, 12, 0.2, 6, -0.4), "van")
    *_, (seen, result) = drive(replace(SCENE, bodies=[*SCENERY, van]), np.arange(12) / 10)
    (found,) = result.objects
    assert found.yaw_rate == pytest.approx(0.4, abs=0.12)
    assert found.velocity == pytest.approx(seen.objects[0].velocity, abs=0.4)


@pytest.mark.parametrize("stamp", [3 * PERIOD, 0, 90 * PERIOD])
def test_a_repeated_stamp_or_a_jump_starts_afresh(stamp):
    pipeline = fresh_pipeline()
    earlier = play(pipeline, range(4))[-1]
    result = pipeline.step(view(4).left, view(4).right, stamp, boxes(view(4)))
    assert "afresh" in result.warnings[0]
    assert depth_error(result.depth, view(4)) < 0.015
    assert all(found.velocity is None for found in result.objects)
    assert not {found.id for found in result.objects} & {found.id for found in earlier.objects}
    check_first_velocities(pipeline.step(view(5).left, view(5).right, stamp + PERIOD, boxes(view(5))).objects, view(5))


def test_dropped_frames_use_the_true_interval():
    assert max(velocity_errors(play(fresh_pipeline(), [0, 1, 4])[-1].objects, view(4), within=15)) < 0.6


def test_a_fast_camera_is_no_noisier_but_for_walkers():
    errors = {}
    for rate in (10, 90):
        steps = list(drive(SCENE, np.arange(0, 0.41, 1 / rate)))
        errors[rate] = np.mean(
            [velocity_errors(result.objects, seen, 15) for seen, result in steps if seen.time > 0.29], 0
        )
    walks = np.array([true.label == "person" for true in near(view(4), 15)])
    assert errors[90][~walks].mean() < errors[10][~walks].mean() + 0.05
    assert errors[90][walks].max() < 0.6


@pytest.mark.parametrize("eye", [0, 1])
@pytest.mark.parametrize("level", [3, 252])
def test_a_covered_or_blinded_eye_gives_no_depth_and_no_velocity(eye, level):
    pipeline, images = fresh_pipeline(), [view(3).left, view(3).right]
    play(pipeline, range(3))
    images[eye] = np.random.default_rng(0).normal(level, 1.5, images[eye].shape).clip(0, 255).astype(np.uint8)
    result = pipeline.step(*images, 3 * PERIOD, boxes(view(3)))
    assert np.isfinite(result.depth).mean() < 0.005
    assert result.ego_motion is None
    assert all(found.velocity is None for found in result.objects)
    assert max(velocity_errors(play(pipeline, range(4, 7))[-1].objects, view(6))) < 0.7


def test_an_exposure_jump_changes_nothing():
    pipeline = fresh_pipeline()
    play(pipeline, range(3))
    result = pipeline.step(view(3).left // 2, view(3).right // 2, 3 * PERIOD, boxes(view(3)))
    assert depth_error(result.depth, view(3)) < 0.015
    assert max(velocity_errors(result.objects, view(3), within=15)) < 0.6


def test_a_lorry_that_fills_the_view_loses_ego_motion_and_does_not_pass_for_the_world():
    wall = Body(PROPS.building(30), Arc(0, 12, 0, 6.0))  # it keeps pace with the camera
    pipeline = fresh_pipeline()
    play(pipeline, range(3))
    for _, result in drive(
        replace(
            SCENE,
            bodies=[SCENERY[0], replace(wall, parts=[replace(wall.parts[0], centre=(0, -5, -6), size=(40, 12, 1))])],
        ),
        [0.3, 0.4, 0.5],
        pipeline,
        lambda _: None,
    ):
        assert result.ego_motion is None
        assert np.isnan(result.velocity).all()


def test_the_bonnet_spoils_nothing_and_a_mask_excludes_it(tmp_path):
    bonnet = cv2.resize(
        np.random.default_rng(0).integers(40, 200, (8, 120, 3), np.uint8), (900, 50), interpolation=cv2.INTER_CUBIC
    )
    cv2.imwrite(str(tmp_path / "mask.png"), np.uint8(255) * (np.arange(256) < 204)[:, None].repeat(768, 1))
    for pipeline in (
        fresh_pipeline(),
        Pipeline(CAMERA, Settings(backend="cpu", mask_image=str(tmp_path / "mask.png"))),
    ):
        for frame in range(5):
            left, right = view(frame).left.copy(), view(frame).right.copy()
            left[-50:], right[-50:] = bonnet[:, :768], bonnet[:, 120:888]
            result = pipeline.step(left, right, frame * PERIOD, boxes(view(frame)))
        assert max(velocity_errors(result.objects, view(4), within=15)) < 0.6
        assert all(found.label != "unknown" for found in result.objects)
    assert np.isnan(result.depth[-50:]).all()


def test_the_vehicles_odometry_is_used_where_it_is_given():
    pipeline = fresh_pipeline()
    for frame in range(4):
        result = pipeline.step(
            view(frame).left, view(frame).right, frame * PERIOD, boxes(view(frame)), view(frame).world_from_camera
        )
    assert result.ego_motion.source == "odometry"
    assert max(velocity_errors(result.objects, view(3), within=15)) < 0.6


@pytest.mark.parametrize("odometry", [False, True])
def test_a_disparity_error_of_the_rig_is_learned_away(odometry):
    errors = []
    for learns in (False, True):
        pipeline = fresh_pipeline(self_calibrate=learns)
        for frame in range(12):
            right = cv2.warpAffine(view(frame).right, np.array([[1, 0, 0.6], [0, 1, 0]]), (768, 256))
            pose = view(frame).world_from_camera if odometry else None
            result = pipeline.step(view(frame).left, right, frame * PERIOD, boxes(view(frame)), pose)
        errors.append(np.nanmedian((result.disparity - CAMERA.focal_baseline / view(11).depth)[view(11).depth < 40]))
    assert errors[0] < -0.4
    assert abs(errors[1]) < 0.25


def test_one_camera_gives_flow_masks_and_ids():
    pipeline = fresh_pipeline(replace(CAMERA, baseline=None))
    results = [pipeline.step(view(n).left, None, n * PERIOD, boxes(view(n))) for n in range(4)]
    assert flow_error(results[-1].flow, view(3), view(2)) < 1.0
    assert np.mean(best_overlaps(results[-1].instances, view(3).instances, [true.id for true in near(view(3))])) > 0.65
    assert all(found.position is None and found.velocity is None for found in results[-1].objects)
    assert np.isnan(results[-1].depth).all()
    first, last = (match_objects(results[n].objects, near(view(n))) for n in (0, 3))
    assert all(first[number].id == found.id for number, found in last.items())


@pytest.mark.parametrize(("width", "height", "baseline"), [(320, 240, 0.6), (1105, 621, 0.12), (3840, 2160, 0.05)])
def test_other_rigs(width, height, baseline):
    camera = Camera(width, height, 0.7 * width, 0.7 * width, width / 2, 0.42 * height, baseline)
    *_, (seen, result) = drive(demo_street(camera), [1.0, 1.1], Pipeline(camera, Settings(backend="cpu")))
    assert result.depth.shape == result.instances.shape == result.flow.shape[:2] == (height, width)
    assert np.nanmedian(np.abs(result.depth / seen.depth - 1)[seen.depth < 8]) < 0.04
    assert np.linalg.norm(result.ego_motion.previous_from_current[:3, 3]) == pytest.approx(0.6, rel=0.04)


def test_too_many_boxes_keep_the_nearest_and_say_so():
    crowd = [Detection((x, y, x + 20, y + 14)) for x in range(0, 750, 25) for y in range(30, 230, 20)]
    result = play(fresh_pipeline(), [0], lambda _: crowd)[0]
    assert "nearest 64" in result.warnings[0]
    assert len(result.objects) == 64
    assert min(found.box[1] for found in result.objects) == 170
    assert "limit" in play(fresh_pipeline(), [0], lambda _: crowd * 4)[0].warnings[0]


def test_boxes_in_a_detectors_letterboxed_pixels():
    scale, pad = 640 / 768, (640 - 256 * 640 / 768) / 2
    boxed = [replace(found, box=tuple(np.array(found.box) * scale + (0, pad, 0, pad))) for found in boxes(view(0))]
    result = play(fresh_pipeline(detector_width=640, detector_height=640), [0], lambda _: boxed)[0]
    assert np.array(sorted(found.box for found in result.objects)) == pytest.approx(
        np.array(sorted(found.box for found in boxes(view(0))))
    )


EDGES = st.one_of(st.floats(-100, 900), st.floats())


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(
            st.integers(-2, 4),
            st.none()
            | st.lists(
                st.builds(
                    Detection,
                    st.tuples(EDGES, EDGES, EDGES, EDGES),
                    st.floats(),
                    st.sampled_from(["car", "person", ""]),
                ),
                max_size=6,
            ),
        ),
        max_size=5,
    )
)
def test_any_boxes_at_any_times_give_sound_objects(script):
    pipeline, frame = fresh_pipeline(), 3
    for advance, detections in script:
        frame = (frame + advance) % 8
        result = pipeline.step(view(frame).left, view(frame).right, frame * PERIOD, detections)
        ids = [found.id for found in result.objects]
        assert len(set(ids)) == len(ids)
        assert set(np.unique(result.instances)) <= {0, *ids}
        for found in result.objects:
            assert 0 <= found.box[0] < found.box[2] <= 768
            assert 0 <= found.score <= 1
            if found.velocity is not None:
                assert np.isfinite([*found.velocity, *found.position]).all()
                assert np.linalg.eigvalsh(found.velocity_covariance).min() > 0


def test_bad_images_are_refused_and_cost_no_state():
    pipeline = fresh_pipeline()
    play(pipeline, range(3))
    for left, right in ((view(3).left[1:], view(3).right), (view(3).left, None), (view(3).left / 255, view(3).right)):
        with pytest.raises(InputError):
            pipeline.step(left, right, 3 * PERIOD)
    assert play(pipeline, [3])[0].interval == pytest.approx(0.1)
