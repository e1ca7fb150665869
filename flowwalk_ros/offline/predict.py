"""Predictions for one scene of a KITTI benchmark, and the submission layout."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2

from ..arrays import Array
from ..detector.model import Detector
from ..perception.camera import Camera
from ..perception.detections import Detection
from ..perception.result import Result
from ..perception.rig.calibration import Calibration
from ..perception.rig.images import grey, read_image
from ..perception.session import Session
from ..perception.settings import Settings
from ..recordings.detections_csv import read_detections
from ..recordings.kitti_benchmark import BenchmarkScene, encode_disparity, encode_flow
from .wide_matcher import wide_flow

FOLDERS = ("disp_0", "disp_1", "flow", "masks")
PERIOD_NS = 100_000_000
BoxSource = Callable[[BenchmarkScene], list[Detection] | None]


@dataclass(frozen=True)
class Prediction:
    """Dense maps on the grid of left frame 10; None where the scene lacks the images."""

    disp_0: Array | None = None
    disp_1: Array | None = None
    flow: Array | None = None
    masks: Array | None = None
    result: Result | None = None


def box_source(csv: Path | None, detector: str | None, settings: Settings) -> BoxSource | None:
    if csv:
        boxes = read_detections(csv)
        return lambda scene: boxes.get(scene.number)
    if detector is None:
        return None
    model = Detector(detector, settings)
    return lambda scene: model.detect_in(None, read_image(scene.files[0, 10]))


def predict_scene(
    session: Session, scene: BenchmarkScene, detections: Sequence[Detection] | None, flow_method: str = "scene"
) -> Prediction:
    """The scene is played backwards: frame 10 is then the newest, and the one that results describe."""
    left, right, later_left, later_right = (scene.image(eye, frame) for frame in (10, 11) for eye in (0, 1))
    assert left is not None
    height, width = left.shape[:2]

    def run(with_right: bool, with_later: bool) -> Result:
        if with_right:
            calibrations: tuple[Calibration, Calibration | None] = scene.calibrations(width, height)
        else:  # flow needs no calibration
            calibrations = Calibration.pair(Camera(width, height, width, width, width / 2, height / 2))[0], None
        pipeline = session.configure(calibrations, left, right if with_right else None)
        pipeline.recalibrate(pipeline.camera)
        if with_later and with_right and later_left is not None and session.settings.self_calibrate:
            # A rehearsal, from which the pipeline learns the rig's disparity error as it would on a drive.
            session.step(calibrations, later_left, later_right, 0)
            session.step(calibrations, left, right, PERIOD_NS, detections)
            pipeline.reset()
        if with_later and later_left is not None:
            session.step(calibrations, later_left, later_right if with_right else None, 0)
        return session.step(calibrations, left, right if with_right else None, PERIOD_NS, detections)

    stereo = None if right is None else run(True, later_right is not None)
    flow = disp_1 = None
    if later_left is not None:
        moving = stereo if stereo and later_right is not None else run(False, True)
        moved, earlier = moving.dense_scene_flow()
        flow, disp_1 = -(moved if flow_method == "scene" else moving.flow), earlier if moving is stereo else None
        if flow_method == "wide":
            flow = wide_flow(session.host_networks(width, height), grey(left), grey(later_left))
    return (
        Prediction(stereo.dense_disparity, disp_1, flow, stereo.instances, stereo) if stereo else Prediction(flow=flow)
    )


def write_prediction(folders: dict[str, Path], name: str, prediction: Prediction) -> None:
    encoders = {"disp_0": encode_disparity, "disp_1": encode_disparity, "flow": encode_flow, "masks": lambda ids: ids}
    for kind, encode in encoders.items():
        if (values := getattr(prediction, kind)) is not None:
            (folders[kind] / name).write_bytes(cv2.imencode(".png", encode(values))[1].tobytes())
