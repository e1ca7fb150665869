"""Times each stage beside the OpenCV baseline, in one run, on the same rendered frames and threads."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, product
from typing import Any

import numpy as np

from ..arrays import Array
from ..engines.interface import Backend, Buffer, Engine
from ..engines.models import Graph
from ..perception.calibration import Calibration
from ..perception.camera import Camera
from ..perception.images import grey, resized
from ..perception.session import Session
from ..perception.settings import Settings
from ..street.layouts import busy_street
from .baseline import Baseline
from .metrics import errors

_FRAMES = 10


class _Case:
    """One rendered scene, and the truth of its last frame."""

    def __init__(self, width: int, height: int, count: int):
        self.camera = Camera(width, height, 0.58 * width, 0.58 * width, width / 2, 0.46 * height, 0.54)
        scene = busy_street(self.camera, count)
        views = [scene.view(frame / 10) for frame in range(_FRAMES)]
        self.pairs = [(grey(view.left), grey(view.right)) for view in views]
        self.halves = [
            (resized(left, (width // 2, height // 2)), resized(right, (width // 2, height // 2)))
            for left, right in self.pairs
        ]
        self.boxes = [[found.detection for found in view.objects] for view in views]
        self._truths = self.camera.focal_baseline / views[-1].depth, views[-1].flow_to(views[-2])

    def outliers(self, name: str, disparity: Array, flow: Array) -> dict[str, float]:
        size, solid = (self.camera.width, self.camera.height), self._truths[0] > 0
        maps = (resized(values, size) * size[0] / values.shape[1] for values in (disparity, flow))
        shares = (
            100 * float(errors(estimate, truth)[1][solid].mean())
            for estimate, truth in zip(maps, self._truths, strict=True)
        )
        return dict(zip((f"{name}_d1", f"{name}_fl"), shares, strict=True))


def run_benchmark(
    settings: Settings,
    backend: Backend,
    sizes: Sequence[tuple[int, int]],
    counts: Sequence[int],
    qualities: Sequence[str],
    rounds: int,
) -> Iterator[dict[str, Any]]:
    """A row for each size, number of objects and quality."""
    timed = _TimedBackend(backend)
    sessions = [Session(replace(settings, quality=quality), backend=timed) for quality in qualities]
    for (width, height), count in product(sizes, counts):
        case = _Case(width, height, count)
        for session in sessions:
            yield {"size": f"{width}x{height}", "quality": session.quality, "objects": count} | _measure(
                session, timed, case, rounds
            )


def _measure(session: Session, timed: "_TimedBackend", case: _Case, rounds: int) -> dict[str, Any]:
    """The baseline runs before each round of ours, so that a busy machine slows both."""
    baseline, calibrations = Baseline(), Calibration.pair(case.camera)
    outliers: dict[str, float] = {}
    times: defaultdict[str, list[float]] = defaultdict(list)
    plain = {"opencv": case.pairs, "opencv_half": case.halves}
    for _ in range(rounds):
        for name, pairs in plain.items():
            for (before, _), pair in pairwise(pairs[:5]):
                started = time.perf_counter()
                baseline.timed_calls(*pair, before)
                times[name].append(time.perf_counter() - started)
        session.configure(calibrations, *case.pairs[0]).reset()
        for frame, (pair, boxes) in enumerate(zip(case.pairs, case.boxes, strict=True)):
            started, timed.seconds = time.perf_counter(), 0
            result = session.step(calibrations, *pair, frame * 100_000_000, boxes)
            _ = result.depth, result.scene_flow
            total, stages = time.perf_counter() - started, result.stage_seconds
            shares = {"maps": total - sum(stages.values()), "engines": timed.seconds, "host": total - timed.seconds}
            for name, seconds in {"step": total, **stages, **shares}.items():
                times[name] += [seconds] * (frame > 0)  # the first has no motion to measure

    for name, (*_, (before, _), pair) in plain.items():
        outliers |= case.outliers(name, baseline.disparity(*pair), baseline.flow(pair[0], before))
    medians = {name: 1000 * float(np.median(values)) for name, values in times.items()}
    return {
        "ms": medians | {"p99": 1000 * float(np.percentile(times["step"], 99))},
        "ratio": medians["step"] / medians["opencv"],
        "outliers": outliers | case.outliers("flowwalk", result.dense_disparity, -result.dense_scene_flow()[0]),
        "backend": session.backend.description,
    }


class _TimedBackend:
    """Adds up the time that engines take. It waits for each run, so on a GPU nothing overlaps and the split is true."""

    def __init__(self, backend: Backend):
        self._backend, self.name, self.description, self.seconds = backend, backend.name, backend.description, 0.0

    def load(self, graphs: Mapping[str, Graph]) -> dict[str, Engine]:
        return {name: _TimedEngine(engine, self) for name, engine in self._backend.load(graphs).items()}


class _TimedEngine:
    def __init__(self, engine: Engine, owner: _TimedBackend):
        self._engine, self._owner, self.inputs, self.outputs = engine, owner, engine.inputs, engine.outputs

    def allocate(self, name: str) -> Buffer:
        return self._engine.allocate(name)

    def run(self, buffers: Mapping[str, Buffer]) -> None:
        started = time.perf_counter()
        self._engine.run(buffers)
        if self._owner.name != "cpu":
            buffers[self.outputs[-1]].read()  # the smallest output, or nearly
        self._owner.seconds += time.perf_counter() - started
