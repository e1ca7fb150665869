"""Scores on the KITTI 2012 and 2015 benchmarks, from whatever truth each scene has."""

from collections.abc import Iterable

import cv2
import numpy as np

from ..arrays import Array
from ..offline.predict import PERIOD_NS, BoxSource, Prediction, predict_scene
from ..perception.camera import Camera, transform
from ..perception.detections import Detection
from ..perception.result import Result
from ..perception.rig.corners import corner_motion
from ..perception.rig.images import grey
from ..perception.session import Session
from ..recordings.kitti_benchmark import BenchmarkScene, decode_disparity, decode_flow
from .baseline import Baseline
from .formulas import Tally, angle_between, best_overlaps, errors, region_similarity
from .scorecard import Scores, WorstFrames

# Cityscapes' numbers, which KITTI's instance maps use.
_ROAD_USERS = {
    24: "person",
    25: "person",
    26: "car",
    27: "truck",
    28: "bus",
    31: "train",
    32: "motorcycle",
    33: "bicycle",
}
_MIN_HEIGHT = 25
_FARTHEST = 80.0  # metres, the usual cap in depth scores


def score_benchmark(
    session: Session, scenes: Iterable[BenchmarkScene], detections: BoxSource | None, flow_method: str
) -> Scores:
    """Mask IoU takes its boxes from the true masks. Everything else uses `detections`, or those boxes without any."""
    ours, theirs, worst, baseline = Tally(), Tally(), WorstFrames(), Baseline()
    directions: list[float] = []
    speeds: list[float] = []
    for scene in scenes:
        instances = scene.truth("instance")
        labelled = {} if instances is None else true_boxes(instances)
        boxes = list(labelled.values()) if detections is None else detections(scene)
        prediction, plain = predict_scene(session, scene, boxes, flow_method), _plain(baseline, scene)
        result = prediction.result
        if result and instances is not None and labelled:
            masks = (
                prediction.masks if detections is None else predict_scene(session, scene, list(labelled.values())).masks
            )
            assert masks is not None
            assert plain.disp_0 is not None
            ours.add("mask_iou", best_overlaps(masks, instances, list(labelled)))
            theirs.add("mask_iou", best_overlaps(_filled(labelled.values(), plain.disp_0), instances, list(labelled)))
        share = _score_maps(ours, scene, prediction, result.camera if result else None)
        _score_maps(theirs, scene, plain, result.camera if result else None)
        if result:
            worst.offer(share, f"scene {scene.number}: {share:.1f} % of disparities are outliers", result)
            for direction, speed in _score_movers(ours, scene, prediction):
                directions.append(direction)
                speeds.append(speed)
    medians = (
        {"object_direction_median": np.median(directions), "object_speed_median": np.median(speeds)} if speeds else {}
    )
    return Scores(ours, theirs, extra={name: float(value) for name, value in medians.items()}, worst=worst.pictures())


def true_boxes(instances: Array) -> dict[int, Detection]:
    boxes = {}
    for number in np.unique(instances).tolist():
        x, y, width, height = cv2.boundingRect((instances == number).astype(np.uint8))
        if number // 256 in _ROAD_USERS and height >= _MIN_HEIGHT:
            boxes[number] = Detection((x, y, x + width, y + height), 1.0, _ROAD_USERS[number // 256])
    return boxes


def _filled(detections: Iterable[Detection], disparity: Array) -> Array:
    """The baseline's masks: whole boxes, the nearest on top."""
    masks = np.zeros(disparity.shape, np.uint16)
    regions = [np.s_[y0:y1, x0:x1] for x0, y0, x1, y1 in (map(int, found.box) for found in detections)]
    for number, region in enumerate(sorted(regions, key=lambda region: np.median(disparity[region])), 1):
        masks[region] = number
    return masks


def _plain(baseline: Baseline, scene: BenchmarkScene) -> Prediction:
    images = (scene.image(eye, frame) for frame in (10, 11) for eye in (0, 1))
    left, right, later_left, later_right = (None if image is None else grey(image) for image in images)
    assert left is not None
    flow = None if later_left is None else baseline.flow(left, later_left)
    disp_1 = None
    if flow is not None and right is not None and later_left is not None and later_right is not None:
        places = np.indices(left.shape, np.float32)[::-1] + flow.transpose(2, 0, 1)
        disp_1 = cv2.remap(
            baseline.disparity(later_left, later_right), *places, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )
    return Prediction(None if right is None else baseline.disparity(left, right), disp_1, flow)


def score_published(tally: Tally, result: Result, truth: Array) -> None:
    """The depth that the nodes give, against the true disparity wherever that is not NaN."""
    error = np.abs(result.disparity - truth)
    known = np.isfinite(error)
    tally.add("known_depth", 100.0 * known[np.isfinite(truth)])
    tally.add("over_1px_known", 100.0 * (error[known] > 1))
    spread = result.depth_uncertainty * result.disparity / result.depth
    tally.add("inside_depth_uncertainty", 100.0 * (error < 2 * spread)[known])


def _score_maps(tally: Tally, scene: BenchmarkScene, prediction: Prediction, camera: Camera | None) -> float:
    """Returns the scene's own D1 in percent."""
    movers, own = scene.truth("obj_map"), 0.0
    for region, suffix in (("noc", "noc"), ("all", "occ")):
        outliers = {}
        for name, estimate, folders, decode in (
            ("d1", prediction.disp_0, (f"disp_{suffix}_0", f"disp_{suffix}"), decode_disparity),
            ("d2", prediction.disp_1, (f"disp_{suffix}_1",), decode_disparity),
            ("fl", prediction.flow, (f"flow_{suffix}",), decode_flow),
        ):
            stored = scene.truth(*folders)
            if stored is None or estimate is None:
                continue
            truth = decode(stored)
            labelled = np.isfinite(truth if truth.ndim == 2 else truth[..., 0])
            error, wrong = errors(estimate, truth)
            outliers[name] = wrong, labelled
            tally.add(f"{name}_{region}_epe", error[labelled & np.isfinite(error)])
            if name == "d1" and region == "noc" and camera and labelled.any():
                own = 100 * float(wrong[labelled].mean())
                _score_depth(tally, camera, estimate[labelled], truth[labelled])
                if prediction.result:
                    score_published(tally, prediction.result, truth)
                    tally.add("d1_noc_known", 100.0 * wrong[labelled & np.isfinite(prediction.result.disparity)])
        if len(outliers) == 3:
            wrongs, labels = zip(*outliers.values(), strict=True)
            outliers["sf"] = np.any(wrongs, 0), np.all(labels, 0)
        for name, (wrong, labelled) in outliers.items():
            parts = {"": labelled} | (
                {} if movers is None else {"_bg": labelled & (movers == 0), "_fg": labelled & (movers > 0)}
            )
            for part, pixels in parts.items():
                tally.add(f"{name}_{region}{part}", 100.0 * wrong[pixels])
    return own


def _score_depth(tally: Tally, camera: Camera, disparity: Array, true_disparity: Array) -> None:
    depth, truth = (
        camera.focal_baseline / np.maximum(values, camera.focal_baseline / _FARTHEST)
        for values in (disparity, true_disparity)
    )
    tally.add("depth_abs_rel", np.abs(depth - truth) / truth)
    tally.add("depth_sq_rel", (depth - truth) ** 2 / truth)
    tally.add("depth_rmse", (depth - truth) ** 2)


def _score_movers(tally: Tally, scene: BenchmarkScene, prediction: Prediction) -> list[tuple[float, float]]:
    """Cao et al.'s measures. Returns each true mover's direction error in degrees and speed error in metres a frame."""
    result, movers, left, later = prediction.result, scene.truth("obj_map"), scene.image(0, 10), scene.image(0, 11)
    if result is None or movers is None or left is None or later is None or prediction.disp_1 is None:
        return []
    moving = {found.id: found for found in result.objects if found.moving}
    masks = np.where(np.isin(result.instances, list(moving)), result.instances, 0)
    ids = np.unique(movers[movers > 0]).tolist()
    tally.add("moving_mask_iou_image", region_similarity(masks > 0, movers > 0))
    tally.add("moving_mask_iou_instance", best_overlaps(masks, movers, ids))

    stored = [scene.truth(folder) for folder in ("disp_occ_0", "disp_occ_1", "flow_occ")]
    if stored[0] is None or stored[1] is None or stored[2] is None:
        return []
    camera, first, second, flow = (
        result.camera,
        decode_disparity(stored[0]),
        decode_disparity(stored[1]),
        decode_flow(stored[2]),
    )
    ego = corner_motion(
        camera, grey(left), grey(later), np.where(movers > 0, np.nan, cv2.dilate(np.nan_to_num(first), np.ones((5, 5))))
    )
    if ego is None:
        return []
    end = transform(np.linalg.inv(ego), camera.unproject(camera.pixels() + flow, camera.focal_baseline / second))
    true_flow = end - camera.unproject(camera.pixels(), camera.focal_baseline / first)
    velocities = {found.id: found.velocity for found in result.objects}
    scores = []
    for number in ids:
        pixels = (movers == number) & np.isfinite(true_flow).all(-1)
        if pixels.any():
            truth, velocity = (
                np.median(true_flow[pixels], 0),
                velocities.get(int(np.bincount(result.instances[pixels]).argmax())),
            )
            estimate = (
                np.zeros(3) if velocity is None else -velocity * PERIOD_NS / 1e9
            )  # the scene was played backwards
            scores.append(
                (angle_between(estimate, truth), float(abs(np.linalg.norm(estimate) - np.linalg.norm(truth))))
            )
            tally.add("object_direction_mean", scores[-1][0])
            tally.add("object_speed_mean", scores[-1][1])
    return scores
