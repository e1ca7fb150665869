"""Times each stage beside the OpenCV baseline, in one run, on the same rendered frames and threads."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from ..arrays import Array
from ..perception.calibration import Calibration
from ..perception.camera import Camera
from ..perception.detections import Detection
from ..perception.images import grey, resized
from ..perception.session import Session
from ..perception.settings import Settings
from ..street.layouts import busy_street
from .baseline import Baseline
from .metrics import errors

_FRAMES = 10


@dataclass(frozen=True)
class _Shot:
    left: Array
    right: Array
    detections: list[Detection]  # largest first


def run_benchmark(
    settings: Settings, sizes: Sequence[tuple[int, int]], counts: Sequence[int], qualities: Sequence[str], rounds: int
) -> Iterator[dict[str, Any]]:
    """A row for each size, quality and number of boxes. The baseline runs before each round of ours."""
    baseline, sessions = Baseline(), [Session(replace(settings, quality=quality)) for quality in qualities]
    for width, height in sizes:
        scene = busy_street(Camera(width, height, 0.58 * width, 0.58 * width, width / 2, 0.46 * height, 0.54))
        views = [scene.view(frame / 10) for frame in range(_FRAMES)]
        largest = [found.id for found in sorted(views[-1].objects, key=lambda found: -found.pixels)]
        shots = [
            _Shot(
                grey(view.left),
                grey(view.right),
                [found.detection for number in largest for found in view.objects if found.id == number],
            )
            for view in views
        ]
        truths = scene.camera.focal_baseline / views[-1].depth, views[-1].flow_to(views[-2])
        half = width // 2, height // 2
        halves = [_Shot(resized(shot.left, half), resized(shot.right, half), []) for shot in shots]
        plain: dict[str, float] = {}
        for name, (before, last), scale in (("opencv", shots[-2:], 1), ("opencv_half", halves[-2:], 2)):
            maps = baseline.disparity(last.left, last.right), baseline.flow(last.left, before.left)
            plain |= _accuracy(name, [scale * resized(values, (width, height)) for values in maps], truths)

        for session in sessions:
            calibrations = Calibration.pair(scene.camera)
            for count in counts:
                times: dict[str, list[float]] = {"opencv": [], "opencv_half": [], "step": []}
                for _ in range(rounds):
                    for name, frames in (("opencv", shots), ("opencv_half", halves)):
                        for before, shot in pairwise(frames[:5]):
                            started = time.perf_counter()
                            baseline.timed_calls(shot.left, shot.right, before.left)
                            times[name].append(time.perf_counter() - started)
                    session.configure(calibrations, shots[0].left, shots[0].right).reset()
                    for frame, shot in enumerate(shots):
                        started = time.perf_counter()
                        result = session.step(
                            calibrations, shot.left, shot.right, frame * 100_000_000, shot.detections[:count]
                        )
                        _ = result.depth, result.scene_flow
                        total = time.perf_counter() - started
                        for name, seconds in {
                            "step": total,
                            **result.stage_seconds,
                            "maps": total - sum(result.stage_seconds.values()),
                        }.items():
                            times.setdefault(name, []).extend(
                                [seconds] * (frame > 0)
                            )  # the first has no motion to measure
                medians = {name: 1000 * float(np.median(values)) for name, values in times.items()}
                yield {
                    "size": f"{width}x{height}",
                    "quality": session.quality,
                    "boxes": len(shots[-1].detections[:count]),
                    "ms": medians | {"p99": 1000 * float(np.percentile(times["step"], 99))},
                    "ratio": medians["step"] / medians["opencv"],
                    "outliers": plain
                    | _accuracy("flowwalk", [result.dense_disparity, -result.dense_scene_flow()[0]], truths),
                    "backend": session.backend.description,
                }


def _accuracy(name: str, maps: list[Array], truths: tuple[Array, Array]) -> dict[str, float]:
    solid = truths[0] > 0
    return {
        f"{name}_{kind}": 100 * float(errors(estimate, truth)[1][solid].mean())
        for kind, estimate, truth in zip(("d1", "fl"), maps, truths, strict=True)
    }
