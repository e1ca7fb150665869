"""Scores reported objects against true ones, frame by frame."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..perception.detections import UNKNOWN, overlaps
from ..perception.result import ObjectState
from ..street.scene import TrueObject
from .formulas import Tally

RANGES = (0, 10, 20, 30, 40)
_MOVING, _FAST, _PARKED = 1.0, 2.0, 0.5  # m/s
_ELLIPSOID = 7.815  # chi-square with three degrees of freedom, at 95 %
_MIN_OVERLAP = 0.25  # labels enclose a whole cyclist and its 3D box, where detectors box the rider alone
_FOUND_WITHIN = 25.0


def match_objects(objects: Sequence[ObjectState], truth: Sequence[TrueObject]) -> dict[int, ObjectState]:
    """The reported object for each true id."""
    if not (objects and truth):
        return {}
    iou = overlaps(np.array([true.box for true in truth]), np.array([found.box for found in objects]))
    iou *= iou >= _MIN_OVERLAP
    return {
        truth[row].id: objects[column]
        for row, column in zip(*linear_sum_assignment(iou, True), strict=True)
        if iou[row, column]
    }


def score_objects(
    tally: Tally, objects: Sequence[ObjectState], truth: Sequence[TrueObject], label_jitter: float
) -> tuple[dict[int, ObjectState], float]:
    """Returns the matches, and the frame's worst velocity error. A missed object counts as one at rest."""
    matches, worst = match_objects(objects, truth), 0.0
    matched = {found.id for found in matches.values()}
    tally.add("false_unknown_per_frame", sum(found.label == UNKNOWN and found.id not in matched for found in objects))
    for true in truth:
        speed, distance, found = (
            float(np.linalg.norm(true.velocity)),
            float(np.linalg.norm(true.position)),
            matches.get(true.id),
        )
        if not (true.clear and np.isfinite(speed) and distance < RANGES[-1]):
            continue
        velocity = None if found is None else found.velocity
        error = speed if velocity is None else float(np.linalg.norm(velocity - true.velocity))
        if speed > _MOVING:
            worst, near = max(worst, error), int(distance // 10 * 10)
            for name in ("velocity_error", f"velocity_error/{near}-{near + 10} m", f"velocity_error/{true.label}"):
                tally.add(name, error)
            if distance < _FOUND_WITHIN and true.label != "person":
                tally.add("movers_found", 100.0 * (found is not None))
        if found is None:
            continue
        if speed > _MOVING:
            tally.add("velocity_error_found", error)
        if speed < _PARKED:
            tally.add("parked_called_moving", 100.0 * bool(found.moving))
        if speed > _FAST:
            tally.add("fast_called_parked", 100.0 * (found.moving is False))
        if found.position is not None:
            tally.add("position_error", float(np.linalg.norm(found.position - true.position)))
        if velocity is not None and found.velocity_covariance is not None:
            miss, spread = velocity - true.velocity, found.velocity_covariance + np.eye(3) * label_jitter**2
            tally.add("inside_95_ellipsoid", 100.0 * (miss @ np.linalg.solve(spread, miss) <= _ELLIPSOID))
    return matches, worst
