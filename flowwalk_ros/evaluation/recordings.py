"""Scores a recording against whatever truth it has, and without truth too, beside the OpenCV baseline."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array
from ..offline.playback import Playback, Step
from ..perception.camera import Camera, transform
from ..perception.detections import overlaps
from ..perception.result import ObjectState
from ..perception.rig.corners import corner_motion
from ..perception.rig.images import grey, resized
from .baseline import Baseline
from .formulas import Tally
from .label_free import cycle_failures, score_steadiness, stereo_flow, synthesis_error
from .objects import score_objects
from .scorecard import Scores, WorstFrames

_CYCLE_EVERY = 5  # frames; it costs two more walks
_MOST_CURVES = 200


@dataclass(frozen=True)
class _Seen:
    step: Step
    left: Array  # grey and rectified
    disparity: Array  # the baseline's


class RecordingScorer:
    def __init__(self, playback: Playback):
        self._playback, self._baseline, self._worst = playback, Baseline(), WorstFrames()
        self._scores = Scores(Tally(), Tally())
        self._previous: _Seen | None = None
        self._curves: defaultdict[str, list[tuple[float, float | None, float | None]]] = defaultdict(list)
        self._identities: Any = None
        self._paths: list[Array] = []  # true, ours and the baseline's, since the last break
        self._distance = 0.0
        self._count, self._first_ns = 0, 0

    def score(self, steps: Iterable[Step]) -> Scores:
        for step in steps:
            self._add(step)
        self._end_path()
        scores = self._scores
        if self._identities is not None:
            _score_identities(scores, self._identities)
        longest = sorted(self._curves.items(), key=lambda entry: -len(entry[1]))
        scores.tracks = [{"name": name, "points": points} for name, points in longest]
        scores.worst = self._worst.pictures()
        return scores

    def _add(self, step: Step) -> None:
        ours, theirs, result, frame = self._scores.ours, self._scores.baseline, step.result, step.frame
        self._count, self._first_ns = self._count + 1, self._first_ns if self._count else frame.stamp_ns
        left, right = grey(result.image), grey(self._playback.session.rig.align(step.images[1], "right"))
        now, before = (
            _Seen(step, left, self._baseline.disparity(left, right)),
            self._previous if result.interval else None,
        )
        self._previous = now
        for name, seconds in {"step": step.seconds, **result.stage_seconds}.items():
            ours.add(f"ms/{name}", 1000 * seconds)
        ours.add("known_depth", 100 * result.known_share)
        for tally, disparity in ((ours, result.matched_disparity), (theirs, now.disparity)):
            tally.add("stereo_synthesis_error", synthesis_error(left, right, stereo_flow(disparity)))
        for tally, disparity in ((ours, result.dense_disparity), (theirs, now.disparity)):
            if frame.true_depth and (truth := frame.true_depth()).shape == left.shape:
                labelled = np.isfinite(truth) & (truth > 0) & (truth < 80)
                depth = np.minimum(result.camera.focal_baseline / np.maximum(disparity[labelled], 1e-3), 80)
                tally.add("depth_abs_rel", np.abs(depth - truth[labelled]) / truth[labelled])

        plain: list[ObjectState] = []
        badness, caption, motion = 0.0, "", None
        if before and result.interval:
            flow = self._baseline.flow(left, before.left)
            motion = corner_motion(result.camera, left, before.left, now.disparity)
            plain = _median_flow_objects(result.camera, step, now.disparity, before.disparity, flow, motion)
            error = synthesis_error(left, before.left, -result.dense_scene_flow()[0])
            ours.add("flow_synthesis_error", error)
            theirs.add("flow_synthesis_error", synthesis_error(left, before.left, flow))
            ours.add("ego_motion_lost", 100.0 * (result.ego_motion is None))
            score_steadiness(ours, result, before.step.result)
            if self._count % _CYCLE_EVERY == 2:
                ours.add("cycle_failures", cycle_failures(-result.flow, self._walk(before.left, left)))
                theirs.add("cycle_failures", cycle_failures(flow, self._baseline.flow(before.left, left)))
            badness = float(error.mean()) if error.size else 0.0
            caption = f"view-synthesis error {badness:.1f}"
        self._follow_path(before, step, motion)

        pairs: list[tuple[str, ObjectState | None, Array | None]] = [
            (f"{found.label} {found.id}", found, None) for found in result.objects if found.moving
        ]
        if frame.truth is not None:
            matches, badness = score_objects(ours, result.objects, frame.truth, self._playback.recording.label_jitter)
            score_objects(theirs, plain, frame.truth, 0)
            self._note_identities(step)
            caption = f"a velocity is off by {badness:.1f} m/s"
            pairs = [(f"{true.label} {true.id}", matches.get(true.id), true.velocity) for true in frame.truth]
        for name, found, velocity in pairs:
            if name in self._curves or len(self._curves) < _MOST_CURVES:
                self._curves[name].append(
                    (
                        (frame.stamp_ns - self._first_ns) / 1e9,
                        _speed(found.velocity if found else None),
                        _speed(velocity),
                    )
                )
        if before:
            self._worst.offer(badness, f"frame {frame.index}: {caption}", result)

    def _walk(self, source: Array, target: Array) -> Array:
        size = source.shape[1], source.shape[0]
        networks = self._playback.session.host_networks(*size)
        for image in (target, source):
            networks.encode(resized(image, networks.size))
        return np.asarray(resized(networks.flow(), size) * np.divide(size, networks.size), np.float32)

    def _follow_path(self, before: _Seen | None, step: Step, plain: Array | None) -> None:
        earlier, ego = before.step.frame.true_pose if before else None, step.result.ego_motion
        if earlier is None or step.frame.true_pose is None or ego is None or plain is None:
            self._end_path()
            return
        steps = np.linalg.inv(earlier) @ step.frame.true_pose, ego.previous_from_current, plain
        self._paths = [path @ motion for path, motion in zip(self._paths or [np.eye(4)] * 3, steps, strict=True)]
        self._distance += float(np.linalg.norm(steps[0][:3, 3]))
        if self._distance > 100:
            self._end_path()

    def _end_path(self) -> None:
        """Drift is the end point's error over the distance, on stretches of up to 100 m, weighted by length."""
        if self._distance > 2:
            for tally, path in zip((self._scores.ours, self._scores.baseline), self._paths[1:], strict=True):
                tally.add_ratio(
                    "ego_drift", 100 * float(np.linalg.norm(path[:3, 3] - self._paths[0][:3, 3])), self._distance
                )
        self._paths, self._distance = [], 0.0

    def _note_identities(self, step: Step) -> None:
        import motmetrics

        self._identities = self._identities or motmetrics.MOTAccumulator(auto_id=True)
        sides = step.frame.truth or [], step.result.objects
        iou = overlaps(*(np.array([entry.box for entry in side], float).reshape(-1, 4) for side in sides))
        self._identities.update(
            *([entry.id for entry in side] for side in sides), np.where(iou >= 0.5, 1 - iou, np.nan)
        )


def _score_identities(scores: Scores, accumulator: Any) -> None:
    import motmetrics

    names = ["num_objects", "num_predictions", "num_switches", "mota", "idtp"]
    sightings, reported, switches, mota, agreed = (
        float(value) for value in motmetrics.metrics.create().compute(accumulator, metrics=names).iloc[0]
    )
    if sightings:
        scores.ours.add_ratio("id_switches_per_500", 500 * switches, sightings)
        scores.ours.add_ratio("mota", mota * sightings, sightings)
        scores.ours.add_ratio("idf1", 2 * agreed, sightings + reported)


def _median_flow_objects(
    camera: Camera, step: Step, disparity: Array, earlier: Array, flow: Array, motion: Array | None
) -> list[ObjectState]:
    """The baseline's velocity: the median 3D flow in the middle of each box."""
    if motion is None or not step.result.interval:
        return []
    objects = []
    for number, found in enumerate(step.result.objects):
        centre, half = np.add(found.box[:2], found.box[2:]) / 2, np.subtract(found.box[2:], found.box[:2]) / 4
        (x0, y0), (x1, y1) = (centre - half).astype(int), (centre + half).astype(int) + 1
        y, x = np.mgrid[y0:y1, x0:x1].reshape(2, -1)
        pixels = np.column_stack([x, y])
        was = pixels + flow[y, x]
        columns, rows = np.rint(was).astype(int).clip(0, (camera.width - 1, camera.height - 1)).T
        start, end = (
            camera.unproject(place, camera.focal_baseline / np.maximum(values, 0.5))
            for place, values in ((was, earlier[rows, columns]), (pixels, disparity[y, x]))
        )
        velocity = np.median(end - transform(np.linalg.inv(motion), start), 0) / step.result.interval
        objects.append(
            ObjectState(
                number,
                found.label,
                found.score,
                found.box,
                velocity=velocity,
                moving=bool(np.linalg.norm(velocity) > 1),
            )
        )
    return objects


def _speed(velocity: Array | None) -> float | None:
    return None if velocity is None or not np.isfinite(velocity).all() else round(float(np.linalg.norm(velocity)), 3)
