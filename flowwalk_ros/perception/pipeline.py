"""A rectified pair and boxes in, a `Result` out. `graphs.py` has what the device does meanwhile."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter

import numpy as np

from ..arrays import Array
from ..engines.choice import choose_backend, fallen_back
from ..engines.cpu import CpuBackend
from ..engines.interface import Backend
from ..engines.models import QUALITIES, Models, working_size
from ..engines.networks import Networks
from ..errors import EngineError, InputError, LoadError
from ..kernels import MODULES
from .camera import Camera
from .detections import MAX_DETECTIONS, Boxes, Detection, usable
from .graphs import Graphs
from .result import EgoMotion, Ground, Result
from .rig.clock import Clock
from .rig.images import eight_bit
from .scene.depth import read_mask
from .scene.state import LOST, ODOMETRY
from .scene.trajectory import Trajectory
from .self_check import check_steps
from .settings import Settings
from .tracking import life_cycle
from .tracking.trails import Moment, Moments, extended

_MOST_LATE_BATCHES = 8
_Batch = tuple[int, Sequence[Detection]]


class Pipeline:
    """Keeps the little state that links frames. Use it from one thread at a time."""

    _odometry: Array | None  # the previous frame's
    _late: list[_Batch]
    _moments: Moments

    def __init__(
        self, camera: Camera, settings: Settings | None = None, backend: Backend | None = None, walk: str | None = None
    ):
        """`walk` may be "nonparametric", to take flow from the transitions without the regressor."""
        self.camera, self.settings, self._walk, self._last_id = camera, settings or Settings(), walk, 0
        self.backend = backend or choose_backend(self.settings.backend)
        self._load()

    def step(
        self,
        left: Array,
        right: Array | None,
        stamp_ns: int,
        detections: Sequence[Detection] | None = None,
        world_from_camera: Array | None = None,
    ) -> Result:
        """Images are grey or RGB. `detections` is None where the detector did not run on this frame.

        `world_from_camera` is the left camera's 4x4 pose from the vehicle's odometry, if that is to be used.
        """
        images = self._checked(left, right)
        try:
            return self._step(images, stamp_ns, detections, world_from_camera)
        except EngineError as error:
            if not self._loaded:
                raise
            self._fall_back(error)
            result = self._step(images, stamp_ns, detections, world_from_camera)
            result.warnings.append("the GPU failed, so motion and tracks start afresh")
            return result

    def add_detections(self, stamp_ns: int, detections: Sequence[Detection]) -> None:
        """Boxes for an earlier frame, even one that was skipped. The next step carries them to the present."""
        self._late = [*self._late, (stamp_ns, detections)][-_MOST_LATE_BATCHES:]

    def recalibrate(self, camera: Camera) -> None:
        """Start from nothing, with this camera."""
        changed, self.camera = camera != self.camera, camera
        if changed:
            self._load(self._networks if working_size(camera.width, camera.height, self.quality) == self.size else None)
        self._graphs.calibration.forget()
        self._graphs.table.last_id = self._last_id = 0
        self.reset()

    def reset(self) -> None:
        """Forget all earlier frames, as after a seek."""
        self._clock = Clock()
        self._start_afresh()

    def _step(
        self, images: list[Array], stamp_ns: int, detections: Sequence[Detection] | None, pose: Array | None
    ) -> Result:
        graphs, device, settings, started = self._graphs, self.backend.device, self.settings, perf_counter()
        table, association, measuring = graphs.table, graphs.association, graphs.measuring
        interval, jump = self._clock.advance(stamp_ns, settings.max_gap)
        warnings = [f"{jump}, so motion and tracks start afresh"] if jump else []
        if jump:
            self._start_afresh()

        odometry = None if pose is None or self._odometry is None else np.linalg.solve(self._odometry, pose)
        graphs.buffers.upload(images, stamp_ns, interval, odometry, settings)
        graphs.propagation.upload(stamp_ns)
        batches = self._late if detections is None else [*self._late, (stamp_ns, detections)]
        association.upload(self._usable_boxes(batches, stamp_ns, graphs.carrying.upload(stamp_ns), warnings))
        self._odometry, self._late = pose, []

        graphs.observe()
        graphs.buffers.scene.download()
        graphs.movers.boxes.download()
        table.download()
        association.download(table.extent)
        device.wait()
        scene, observed = graphs.buffers.scene.host[0], perf_counter()

        if not scene["walked"]:  # without flow, nothing can be carried over from the frames before
            graphs.propagation.ring.forget(keep=1)
            graphs.carrying.ring.forget(keep=1)
        if (matches := association.assign()) is not None:
            table.take_detections(matches)
        if settings.find_movers:
            table.take_movers(graphs.movers.boxes.host)
        rows = life_cycle.in_view(table.used)[: 0 if scene["blank"] else settings.max_objects]
        inspected = life_cycle.due(table.used, rows, QUALITIES[self.quality].mask_frames, self._networks.batch)
        table.upload()
        self._last_id, decided = table.last_id, perf_counter()

        batch_count = measuring.upload(rows, inspected)
        if batch_count:
            for _ in range(batch_count - 1):
                graphs.inspect()
            graphs.measure()
            graphs.reports.download(len(rows))
            device.wait()

        seconds = {"scene": observed - started, "tracks": decided - observed, "objects": perf_counter() - decided}
        return self._result(images[0], stamp_ns, interval, rows, warnings, seconds)

    def _result(
        self,
        image: Array,
        stamp_ns: int,
        interval: float | None,
        rows: Array,
        warnings: list[str],
        seconds: dict[str, float],
    ) -> Result:
        graphs, buffers = self._graphs, self._graphs.buffers
        scene, ego, trajectory = buffers.scene.host[0], None, self._trajectory
        step, covariance = scene["previous_from_current"].astype(float), scene["ego_covariance"].astype(float)
        if buffers.stereo and interval:
            step = trajectory.advance(step, covariance)
            if scene["ego_source"] == LOST:
                warnings.append("the camera's own motion is lost, so velocities are unknown")
            else:
                ego = EgoMotion(step, covariance, "odometry" if scene["ego_source"] == ODOMETRY else "vision")

        reports = graphs.reports.host[: len(rows)]
        shown, earlier = reports["id"] > 0, self._moments
        now = Moment(stamp_ns, reports[shown], trajectory.world_from_camera)
        self._moments = extended(earlier, now)

        maps = graphs.maps.keep({"shapes": len(rows), "reports": len(rows), "logits": graphs.table.extent})
        return Result(
            stamp_ns=stamp_ns,
            camera=self.camera,
            image=image,
            interval=interval,
            ego_motion=ego,
            world_from_camera=trajectory.world_from_camera,
            pose_covariance=trajectory.covariance,
            ground=Ground(scene["ground_axes"].astype(float), float(scene["ground_height"])),
            working_width=self.size[0],
            known_share=int(scene["known_cells"]) / buffers.matched.size,
            vertical_offset=float(scene["vertical_offset"]),
            warnings=warnings,
            stage_seconds=seconds,
            _maps=maps,
            _walked=bool(scene["walked"]),
            _now=now,
            _labels=graphs.table.labels[rows[shown]],
            _earlier=earlier,
        )

    def _checked(self, left: Array, right: Array | None) -> list[Array]:
        camera = self.camera
        if (right is None) != (camera.baseline is None):
            raise InputError("a right image is needed if, and only if, the camera has a baseline")
        images = [eight_bit(image) for image in (left, right) if image is not None]
        for height, width in (image.shape[:2] for image in images):
            if (width, height) != (camera.width, camera.height):
                raise InputError(f"an image is {width}x{height}, but the camera is {camera.width}x{camera.height}")
        return images

    def _usable_boxes(
        self, batches: list[_Batch], now_ns: int, reach: float, warnings: list[str]
    ) -> list[tuple[float, Boxes]]:
        """Each batch with its age, newest first."""
        kept, most = [], self.settings.max_objects
        for stamp_ns, detections in sorted(batches, key=lambda batch: batch[0])[::-1]:
            age = (now_ns - stamp_ns) / 1e9
            if len(detections) > MAX_DETECTIONS:
                warnings.append(f"a frame's boxes were refused: the limit is {MAX_DETECTIONS}")
            elif not 0 <= age <= reach:
                warnings.append(f"boxes stamped {age:.2f} s ago belong to no recent frame")
            else:
                found = usable(detections, self.camera, self.settings)
                if len(found.boxes) > most:
                    warnings.append(f"of {len(found.boxes)} boxes, only the nearest {most} were kept (`max_objects`)")
                kept.append((age, Boxes(*(column[:most] for column in found))))
        return kept

    def _start_afresh(self) -> None:
        graphs = self._graphs
        self._odometry, self._late, self._moments, self._trajectory = None, [], (), Trajectory()
        self.backend.device.wait()
        graphs.buffers.reset()
        graphs.propagation.ring.forget()
        graphs.carrying.ring.forget()
        graphs.table.reset()

    def _load(self, networks: Networks | None = None) -> None:
        """Build what the device needs for this camera, with `networks` if they are at hand, and check it."""
        backend, camera, settings, last_id = self.backend, self.camera, self.settings, self._last_id
        self.quality, self._loaded = quality_for(settings, backend), False
        self.size = working_size(camera.width, camera.height, self.quality)
        models, mask = (
            Models(settings.models).graphs(self.quality, self.size, self._walk),
            read_mask(settings.mask_image, self.size),
        )
        try:
            backend.device.load(module for name, module in MODULES.items() if name.startswith(str(__package__)))
            self._networks = networks or Networks(backend.device, backend.load(models))
            self._graphs = Graphs(self._networks, camera, mask)
            self.reset()
            if networks is None and backend.name != "cpu":
                on_the_cpu = replace(settings, backend="cpu", quality=self.quality)
                reference = partial(Pipeline, camera, on_the_cpu, CpuBackend("f32"), self._walk)
                check_steps(
                    self, reference, (backend.description, *(graph.digest for graph in models.values()), camera)
                )
        except EngineError as error:
            self._fall_back(LoadError(str(error)))
        self._graphs.table.last_id = self._last_id = last_id
        self._loaded = True

    def _fall_back(self, error: EngineError) -> None:
        self.backend = fallen_back(self.settings.backend, self.backend, error)
        self._load()


def quality_for(settings: Settings, backend: Backend) -> str:
    return settings.quality if settings.quality != "auto" else "fast" if backend.name == "cpu" else "accurate"
