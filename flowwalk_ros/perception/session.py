"""The pipeline behind a real rig: follows its calibration, and refuses pairs that cannot give true depth."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..arrays import Array
from ..engines.choice import choose_backend
from ..engines.interface import Backend
from ..engines.models import Models, working_size
from ..engines.self_check import noise_pattern
from ..errors import InputError
from .calibration import Calibration, NegativeBaselineError, Rig
from .detections import Detection
from .images import grey
from .pair_check import check_pair, pair_fault
from .pipeline import Pipeline, quality_for
from .result import Result
from .settings import Settings

log = logging.getLogger(__name__)
_SUSPECT_SHARE = 0.35  # of known depth, below which the pair is looked at
_RECHECK_NS = 500_000_000
_NOTABLE_ROW_ERROR = 0.7

Calibrations = tuple[Calibration, Calibration | None]


class Session:
    """What the nodes and the commands run. `walk` is as in `Pipeline`."""

    def __init__(self, settings: Settings, walk: str | None = None, backend: Backend | None = None):
        self.settings, self._walk = settings, walk
        self.models = Models(settings.models)
        self.backend = backend or choose_backend(settings.backend)
        self.quality = quality_for(settings, self.backend)
        self.pipeline: Pipeline | None = None
        self._calibrations: Calibrations | None = None
        self._checked_ns, self._suspect = 0, False
        self._fault: str | None = None

    def configure(self, calibrations: Calibrations, left: Array, right: Array | None) -> Pipeline:
        """Get ready for this rig, unless that is done. `step` calls it; call it first to keep it out of a timing."""
        if self.pipeline is not None and calibrations == self._calibrations:
            return self.pipeline
        try:
            rig = Rig(*calibrations, self.settings.baseline, self.settings.rectify)
        except NegativeBaselineError as error:
            check = (
                check_pair(grey(left), grey(right)) if right is not None and right.shape[:2] == left.shape[:2] else None
            )
            raise error.explained(check.swapped if check else None) from None
        left, right = rig.align(left, "left"), None if right is None else rig.align(right, "right")
        camera = rig.camera
        if self.pipeline is None:
            log.info("Loading for %dx%d. The first time ever, that takes a minute", camera.width, camera.height)
            self.pipeline = Pipeline(camera, self.settings, self.backend, self._walk)
            _warm_up(self.pipeline)
        elif working_size(camera.width, camera.height, self.quality) != self.pipeline.observer.size:
            self.pipeline = Pipeline(camera, self.settings, self.backend, self._walk)
        else:
            self.pipeline.recalibrate(camera)
        self.rig, self._calibrations, self._suspect = rig, calibrations, False
        self._fault = None if right is None else pair_fault(grey(left), grey(right))
        return self.pipeline

    def step(
        self,
        calibrations: Calibrations,
        left: Array,
        right: Array | None,
        stamp_ns: int,
        detections: Sequence[Detection] | None = None,
        world_from_camera: Array | None = None,
    ) -> Result:
        pipeline = self.configure(calibrations, left, right)
        pipeline.settings = self.settings
        left = self.rig.align(left, "left")
        if right is not None:
            right = self.rig.align(right, "right")
            self._check(left, right, stamp_ns)
        result = pipeline.step(left, right, stamp_ns, detections, world_from_camera)
        self._suspect = right is not None and result.known_share < _SUSPECT_SHARE
        if self._suspect and result.known_share < 0.02:
            result.warnings.append("no depth is known: is a camera covered, dark or blinded?")
        if abs(result.vertical_offset) > _NOTABLE_ROW_ERROR:
            result.warnings.append("the rows of the two images do not quite line up: calibrate the rig again")
        return result

    def _check(self, left: Array, right: Array, stamp_ns: int) -> None:
        if self._fault or (self._suspect and not 0 < stamp_ns - self._checked_ns < _RECHECK_NS):
            self._fault, self._checked_ns = pair_fault(grey(left), grey(right)), stamp_ns
        if self._fault:
            raise InputError(self._fault)


def _warm_up(pipeline: Pipeline) -> None:
    """Run every stage once, so that no real frame waits for a compiler or for a CUDA graph's capture."""
    camera, settings = pipeline.camera, pipeline.settings
    pipeline.settings = replace(Settings(), min_confidence=0, min_speed=0)
    box = Detection((0.3 * camera.width, 0.4 * camera.height, 0.6 * camera.width, 0.6 * camera.height), 1, "car")
    for frame in range(4):
        left, right = (noise_pattern(camera.width, camera.height, 2 + frame + shift, 2) for shift in (0, 12))
        if frame == 3:  # the box's rows match nothing before them, which sets off the search
            rows = slice(int(box.box[1]), int(box.box[3]))
            left[rows], right[rows] = left[rows][::-1], right[rows][::-1]
        result = pipeline.step(left, right if camera.baseline else None, frame * 100_000_000, [box])
    np.size(result.scene_flow), np.size(result.velocity)
    pipeline.settings = settings
    pipeline.recalibrate(camera)
