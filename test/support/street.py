"""Rendered frames that many tests share."""

from functools import cache

import cv2
import numpy as np

from flowwalk_ros.evaluation.objects import match_objects
from flowwalk_ros.perception.camera import Camera
from flowwalk_ros.perception.pipeline import Pipeline
from flowwalk_ros.perception.rig.calibration import Calibration
from flowwalk_ros.perception.settings import Settings
from flowwalk_ros.recordings.detections_csv import write_detections
from flowwalk_ros.street.layouts import demo_street

CAMERA = Camera(768, 256, 520.0, 520.0, 383.5, 112.0, 0.54)
CALIBRATIONS = Calibration.pair(CAMERA)
SCENE = demo_street(CAMERA)
SCENERY = [body for body in SCENE.bodies if not body.label]
PERIOD = 100_000_000


@cache
def view(frame):
    return SCENE.view(frame / 10)


def boxes(seen):
    return [true.detection for true in seen.objects if true.detectable]


@cache
def _pipeline(camera):
    return Pipeline(camera, Settings(backend="cpu"))


def fresh_pipeline(camera=CAMERA, **settings):
    pipeline = _pipeline(camera)
    pipeline.settings = Settings(backend="cpu", **settings)
    pipeline.recalibrate(camera)
    return pipeline


def play(pipeline, frames, detections=boxes):
    """The result of each of `frames`."""
    return [pipeline.step(view(n).left, view(n).right, n * PERIOD, detections(view(n))) for n in frames]


def drive(scene, times, pipeline=None, detections=boxes):
    pipeline = pipeline or fresh_pipeline(scene.camera)
    for time in times:
        seen = scene.view(time)
        yield seen, pipeline.step(seen.left, seen.right, round(time * 1e9), detections(seen))


def velocity_errors(objects, seen, within=20):
    """For each clear road user nearer than `within` metres; infinite if it has no velocity."""
    matches = match_objects(objects, seen.objects)
    near = [true for true in seen.objects if true.clear and np.linalg.norm(true.position) < within]
    assert near
    velocities = [matches[true.id].velocity if true.id in matches else None for true in near]
    return [
        np.inf if found is None else np.linalg.norm(found - true.velocity)
        for found, true in zip(velocities, near, strict=True)
    ]


def check_first_velocities(objects, seen):
    """After one pair of frames, a walker's swinging arms still count, so it is held to its own 99 % ellipsoid."""
    matches = match_objects(objects, seen.objects)
    near = [true for true in seen.objects if true.clear and np.linalg.norm(true.position) < 15]
    assert len(near) > 1
    for true in near:
        error, covariance = matches[true.id].velocity - true.velocity, matches[true.id].velocity_covariance
        if true.label == "person":
            assert error @ np.linalg.solve(covariance, error) < 11.3
        else:
            assert np.linalg.norm(error) < 0.7


def depth_error(depth, seen):
    """The median relative error within 30 m, where at least 75 % must be known."""
    near = seen.depth < 30
    assert np.isfinite(depth[near]).mean() > 0.75
    return np.nanmedian(np.abs(depth[near] / seen.depth[near] - 1))


def flow_error(flow, seen, before):
    """The median error of "how far each pixel has moved", within 60 m."""
    errors = np.linalg.norm(flow + seen.flow_to(before), axis=-1)[seen.depth < 60]
    assert np.isfinite(errors).mean() > 0.7
    return np.nanmedian(errors)


def calibration_text(calibrations=CALIBRATIONS, names=("P0", "P1")):
    return "".join(
        f"{name}: {' '.join(map(str, entry.projection))}\n" for name, entry in zip(names, calibrations, strict=True)
    )


def write_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, image[..., ::-1] if image.ndim == 3 else image)[1].tobytes())


def write_kitti(folder, count):
    for frame in range(count):
        write_image(folder / f"image_0/{frame:06}.png", view(frame).left)
        write_image(folder / f"image_1/{frame:06}.png", view(frame).right)
    (folder / "calib.txt").write_text(calibration_text())
    (folder / "times.txt").write_text("".join(f"{frame / 10:e}\n" for frame in range(count)))
    write_detections(folder / "boxes.csv", [(frame, boxes(view(frame))) for frame in range(count)])
    return folder
