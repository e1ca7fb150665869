"""The pipeline behind a real rig: follows its calibration, and refuses pairs that cannot give true depth."""

import logging
from collections.abc import Sequence

from ..arrays import Array
from ..engines.choice import choose_backend, fallen_back
from ..engines.interface import Backend
from ..engines.models import Models, working_size
from ..engines.networks import HostNetworks
from ..errors import EngineError, InputError
from .detections import Detection
from .pipeline import Pipeline, quality_for
from .result import Result
from .rig.calibration import Calibration, NegativeBaselineError, Rig
from .rig.images import grey
from .rig.pair_check import check_pair, pair_fault
from .self_check import trial_drive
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
        self._backend = backend or choose_backend(settings.backend)
        self.pipeline: Pipeline | None = None
        self._calibrations: Calibrations | None = None
        self._host: HostNetworks | None = None
        self._checked_ns, self._suspect = 0, False
        self._fault: str | None = None

    @property
    def backend(self) -> Backend:
        """It changes if a GPU fails."""
        return self.pipeline.backend if self.pipeline else self._backend

    @property
    def quality(self) -> str:
        return quality_for(self.settings, self.backend)

    def host_networks(self, width: int, height: int) -> HostNetworks:
        """Networks apart from the pipeline's, which hold its previous frame. They are for images of this size."""
        size = working_size(width, height, self.quality)
        if self._host is None or (self._host.size, self._host.device) != (size, self.backend.device):
            try:
                self._host = HostNetworks(
                    self.backend.device, self.backend.load(self.models.graphs(self.quality, size))
                )
            except EngineError as error:
                if self.pipeline:  # it has loaded the same engines, so this is no failure to start
                    raise
                self._backend = fallen_back(self.settings.backend, self._backend, error)
                return self.host_networks(width, height)
        return self._host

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
        if self.pipeline is None:
            log.info(
                "Loading for %dx%d. The first start ever compiles the kernels", rig.camera.width, rig.camera.height
            )
            self.pipeline = Pipeline(rig.camera, self.settings, self._backend, self._walk)
            trial_drive(self.pipeline, frames=2)  # so that no real frame waits for a runtime's first run
        else:
            self.pipeline.recalibrate(rig.camera)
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
