"""Times each stage beside the OpenCV baseline, in one run, on the same frames and threads."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..errors import InputError
from ..offline.playback import Selection
from ..perception.camera import Camera
from ..perception.detections import Detection
from ..perception.rig.calibration import Calibration
from ..perception.rig.images import grey, resized
from ..perception.session import Calibrations, Session
from ..recordings.frames import Recording, readable
from ..street.layouts import busy_street
from .baseline import Baseline
from .formulas import errors

_RENDERED_FRAMES = 10
_MOST_FRAMES, _MOST_PIXELS = 200, 400_000_000  # of a recording, which is held in memory so that decoding is not timed
_TURN = 10  # frames that each side does before the other, so that a busy machine slows both


class _Frame(NamedTuple):
    calibrations: Calibrations
    left: Array
    right: Array
    stamp_ns: int
    detections: Sequence[Detection] | None


@dataclass(frozen=True)
class Case:
    """Grey frames, and the true disparity and flow of the last one if they are known."""

    name: str
    objects: int  # boxes in a frame; the mean, for a recording
    frames: list[_Frame]
    truths: tuple[Array, Array] | None = None

    def outliers(self, name: str, disparity: Array, flow: Array) -> dict[str, float]:
        if self.truths is None:
            return {}
        size, solid = self.truths[0].shape[::-1], self.truths[0] > 0
        maps = (resized(values, size) * size[0] / values.shape[1] for values in (disparity, flow))
        shares = (
            100 * float(errors(estimate, truth)[1][solid].mean())
            for estimate, truth in zip(maps, self.truths, strict=True)
        )
        return dict(zip((f"{name}_d1", f"{name}_fl"), shares, strict=True))


def rendered_case(width: int, height: int, count: int) -> Case:
    camera = Camera(width, height, 0.58 * width, 0.58 * width, width / 2, 0.46 * height, 0.54)
    scene, calibrations = busy_street(camera, count), Calibration.pair(camera)
    views = [scene.view(frame / 10) for frame in range(_RENDERED_FRAMES)]
    frames = [
        _Frame(
            calibrations, grey(view.left), grey(view.right), n * 100_000_000, [true.detection for true in view.objects]
        )
        for n, view in enumerate(views)
    ]
    return Case("rendered", count, frames, (camera.focal_baseline / views[-1].depth, views[-1].flow_to(views[-2])))


def recorded_case(recording: Recording, selection: Selection) -> Case:
    """The first frames of the `selection`. Those that cannot be read are left out."""
    frames: list[_Frame] = []
    for frame in islice(readable(selection.frames(recording), []), _MOST_FRAMES):
        left, right = map(grey, frame.decode())
        frames.append(_Frame(frame.calibrations, left, right, frame.stamp_ns, frame.detections))
        if len(frames) * left.size > _MOST_PIXELS:
            break
    if len(frames) < 2:
        raise InputError(f"{recording.name} has fewer than two readable frames in the chosen time")
    return Case(recording.name, round(np.mean([len(frame.detections or ()) for frame in frames])), frames)


def measure(session: Session, case: Case, rounds: int) -> dict[str, Any]:
    """One row of the benchmark."""
    baseline, first = Baseline(), case.frames[0]
    height, width = first.left.shape
    plain = {
        name: [(resized(frame.left, size), resized(frame.right, size)) for frame in case.frames]
        for name, size in (("opencv", (width, height)), ("opencv_half", (width // 2, height // 2)))
    }
    times: defaultdict[str, list[float]] = defaultdict(list)
    counts: defaultdict[str, list[int]] = defaultdict(list)
    for _ in range(rounds):
        session.configure(first.calibrations, first.left, first.right).reset()
        for start in range(0, len(case.frames), _TURN):
            for name, pairs in plain.items():
                times[name] += _baseline_seconds(baseline, pairs[start : start + _TURN // 2])
            for frame in case.frames[start : start + _TURN]:
                traffic = session.backend.device.traffic
                before, started = replace(traffic), time.perf_counter()
                result = session.step(*frame)
                _ = result.objects
                stepped, ended = replace(traffic), time.perf_counter()
                _ = result.depth, result.scene_flow, result.instances
                total, inside = time.perf_counter() - started, traffic.seconds - before.seconds
                if result.interval:  # a first frame has no motion to measure
                    shares = {"maps": started + total - ended, "device": inside, "python": total - inside}
                    for name, seconds in {"step": total, **result.stage_seconds, **shares}.items():
                        times[name].append(seconds)
                    for name in ("waits", "upload_bytes", "download_bytes"):
                        counts[name].append(getattr(stepped, name) - getattr(before, name))
    if not counts:
        raise InputError(f"no two frames of {case.name} follow each other within `max_gap`")

    outliers = case.outliers("flowwalk", result.dense_disparity, -result.dense_scene_flow()[0])
    for name, (*_, (earlier, _), pair) in plain.items():
        outliers |= case.outliers(name, baseline.disparity(*pair), baseline.flow(pair[0], earlier))
    medians = {name: 1000 * float(np.median(values)) for name, values in times.items()}
    return {
        "frames": case.name,
        "size": f"{width}x{height}",
        "quality": session.quality,
        "objects": case.objects,
        "ms": medians | {"p99": 1000 * float(np.percentile(times["step"], 99))},
        "ratio": medians["step"] / medians["opencv"],
        **{name: max(values) for name, values in counts.items()},
        "outliers": outliers,
        "backend": session.backend.description,
    }


def _baseline_seconds(baseline: Baseline, pairs: Sequence[tuple[Array, Array]]) -> Iterator[float]:
    for (before, _), pair in pairwise(pairs):
        started = time.perf_counter()
        baseline.timed_calls(*pair, before)
        yield time.perf_counter() - started
