"""A short made-up drive, on which a GPU's whole steps are compared with the CPU's before they are trusted."""

import hashlib
import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np
import warp as wp

from ..arrays import Array
from ..engines.self_check import noise_pattern
from ..errors import EngineError
from ..files import atomic, cache_folder
from .camera import Camera
from .detections import Detection
from .result import Result
from .rig.images import resized
from .settings import Settings

log = logging.getLogger(__name__)
_FRAMES, _PERIOD_NS = 4, 100_000_000
_BOARD = np.array([0.35, 0.3, 0.6, 0.7])  # shares of the image
# Median differences in working pixels, and a share of pixels. Half precision stays within a third of these.
_TOLERANCES = {"disparity": 0.1, "flow": 0.1, "scene flow": 0.1, "object's flow": 0.2, "mask": 0.02, "tracks": 0}


class Stepper(Protocol):
    camera: Camera
    settings: Settings
    size: tuple[int, int]

    def step(self, left: Array, right: Array | None, stamp_ns: int, detections: list[Detection]) -> Result: ...

    def recalibrate(self, camera: Camera) -> None: ...


def trial_drive(pipeline: Stepper, frames: int = _FRAMES) -> Result:
    """The camera slides along a wall of noise, past a nearer board that keeps pace. The pipeline then starts afresh."""
    camera, settings, (width, height) = pipeline.camera, pipeline.settings, pipeline.size
    x0, y0, x1, y1 = (_BOARD * (width, height, width, height)).astype(int)
    board = Detection(tuple((_BOARD * (camera.width, camera.height, camera.width, camera.height)).tolist()), 1, "car")

    def image(frame: int, eye: int) -> Array:
        wall = noise_pattern(width, height, 2 + 2.6 * frame + 6.4 * eye, 2)
        wall[y0:y1, x0 - 12 * eye : x1 - 12 * eye] = noise_pattern(x1 - x0, y1 - y0, 0, 0)
        return resized(wall, (camera.width, camera.height))

    pipeline.settings = replace(Settings(), backend=settings.backend, quality=settings.quality, models=settings.models)
    try:
        for frame in range(frames):
            result = pipeline.step(
                image(frame, 0), image(frame, 1) if camera.baseline else None, frame * _PERIOD_NS, [board]
            )
    finally:
        pipeline.settings = settings
    pipeline.recalibrate(camera)
    return result


def check_steps(pipeline: Stepper, on_the_cpu: Callable[[], Stepper], identity: Iterable[object]) -> None:
    """Raises EngineError where the two differ. A pass is kept for this `identity` and this code."""
    code = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    key = hashlib.sha256(repr((*identity, wp.config.version)).encode() + code).hexdigest()
    passed = cache_folder() / "engines" / f"steps-{key[:24]}.checked"
    if passed.exists():
        return
    log.info("Comparing whole steps with the CPU's. This happens once")
    ours, theirs = trial_drive(pipeline), trial_drive(on_the_cpu())
    scale, board = pipeline.size[0] / pipeline.camera.width, theirs.instances > 0
    differences = {
        "disparity": scale * _median_difference(ours.disparity, theirs.disparity),
        "flow": scale * _median_difference(ours.flow, theirs.flow),
        "scene flow": scale * _median_difference(ours.scene_flow, theirs.scene_flow),
        "object's flow": scale * _median_difference(ours.scene_flow[board], theirs.scene_flow[board]),
        "mask": float(np.mean((ours.instances > 0) != board)),
        "tracks": len(_summary(ours) ^ _summary(theirs)),
    }
    for name, difference in differences.items():
        if not difference <= _TOLERANCES[name]:
            raise EngineError(f"whole steps failed their check: the {name} is {difference:.3g} from the CPU's")
    with atomic(passed) as draft:
        draft.touch()


def _summary(result: Result) -> set[object]:
    return {(found.label, round(found.age, 2), found.velocity is None) for found in result.objects if found.score == 1}


def _median_difference(first: Array, second: Array) -> float:
    """Over the values that either knows. One that only one knows is infinitely far off."""
    differences = np.abs(first - second)[np.isfinite(first) | np.isfinite(second)]
    return float(np.median(np.where(np.isnan(differences), np.inf, differences))) if differences.size else 0.0
