"""The whole method: a rectified pair and boxes in, a `Result` out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter

import numpy as np

from ..arrays import Array
from ..engines.choice import choose_backend
from ..engines.interface import Backend
from ..engines.models import Models, working_size
from ..engines.networks import Networks
from .bias import DisparityBias
from .camera import Camera
from .detections import MAX_DETECTIONS, Detection, clipped, usable
from .ego_motion import MIN_POINTS, EgoMotion, estimate_ego_motion, still_points
from .ground import NO_GROUND, Ground, find_ground
from .history import Trajectory
from .images import eight_bit
from .measurement import Measured, Surroundings, measure_tracks
from .movers import mover_boxes, unexplained_motion
from .observer import Observation, Observer
from .points import vertical_offset
from .result import Result
from .settings import Settings
from .tracker import Tracker

_MOST_LATE_BATCHES = 8


class Pipeline:
    """Keeps the little state that links frames. Use it from one thread at a time."""

    _previous: Observation | None
    _odometry: Array | None  # the previous frame's
    _late: list[tuple[int, Sequence[Detection]]]
    _trajectory: Trajectory

    def __init__(
        self, camera: Camera, settings: Settings | None = None, backend: Backend | None = None, walk: str | None = None
    ):
        """`walk` may be "nonparametric", to take flow from the transitions without the regressor."""
        self.settings = settings or Settings()
        backend = backend or choose_backend(self.settings.backend)
        quality = quality_for(self.settings, backend)
        size = working_size(camera.width, camera.height, quality)
        networks = Networks(backend.load(Models(self.settings.models).graphs(quality, size, walk)))
        self.observer = Observer(networks, size, self.settings.mask_image)
        self.recalibrate(camera)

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
        camera, settings, watch = self.camera, self.settings, _Stopwatch()
        images = self.observer.grey_images(camera, left, right)
        self._warnings: list[str] = []
        interval = self._advance_clock(stamp_ns)
        before, tracker = self._previous, self._tracker

        with watch("networks"):
            now = self.observer.observe(camera, images, before, self._bias, settings.min_confidence)
            flow = now.walk.flow if now.walk else None
        with watch("labels"):
            propagated = tracker.propagate(self._seconds(stamp_ns), now.image, now.encoded.descriptors(8), flow)
            batches = self._usable_boxes(self._late if detections is None else [*self._late, (stamp_ns, detections)])
        with watch("depth"):
            stereo = now.stereo
        with watch("ego-motion"):
            boxes = [found.box for time, batch in batches if time == tracker.time for found in batch]
            points = still_points(camera, stereo, propagated, boxes)
            ego = self._ego_motion(now, interval, points, world_from_camera)
            ground = find_ground(camera, stereo.known) if stereo else NO_GROUND
        with watch("tracks"):
            tracker.predict(self._trajectory.world_from_camera, settings)
            for time, batch in batches:
                tracker.match(batch, time)
            unexplained = self._find_movers(now, ego, ground)
        with watch("objects"):
            measured = self._measure(now, interval, ego, ground)
            tracker.remember(measured.instances)

        self._previous, self._odometry, self._late = now, world_from_camera, []
        return Result(
            stamp_ns=stamp_ns, camera=camera, image=eight_bit(left), instances=measured.instances,
            objects=measured.objects, measurements=measured.measurements, interval=interval, ego_motion=ego,
            world_from_camera=self._trajectory.world_from_camera, pose_covariance=self._trajectory.covariance,
            ground=ground, working_width=self.observer.size[0], vertical_offset=vertical_offset(points),
            warnings=self._warnings, stage_seconds=watch.seconds,
            _stereo=stereo, _walk=flow, _unexplained=unexplained, _motions=measured.motions,
        )  # fmt: skip

    def add_detections(self, stamp_ns: int, detections: Sequence[Detection]) -> None:
        """Boxes for an earlier frame, even one that was skipped. The next step carries them to the present."""
        self._late = [*self._late, (stamp_ns, detections)][-_MOST_LATE_BATCHES:]

    def recalibrate(self, camera: Camera) -> None:
        """Start from nothing, with this camera. It must have the same working size."""
        self.camera, self._tracker, self._bias = camera, Tracker(camera), DisparityBias(camera)
        self.reset()

    def reset(self) -> None:
        """Forget all earlier frames, as after a seek."""
        self._previous = self._odometry = None
        self._origin_ns = self._last_ns = 0
        self._late = []
        self._trajectory = Trajectory()
        self._tracker.reset()

    def _advance_clock(self, stamp_ns: int) -> float | None:
        """Seconds since the previous frame; None if there is none, or if time has jumped."""
        interval = (stamp_ns - self._last_ns) / 1e9
        if self._previous and not 0 < interval <= self.settings.max_gap:
            cause = f"time jumped by {interval:+.3f} s" if interval else "two frames have the same stamp"
            self._warnings.append(f"{cause}, so motion and tracks start afresh")
            self.reset()
        self._origin_ns, self._last_ns = self._origin_ns if self._previous else stamp_ns, stamp_ns
        return interval if self._previous else None

    def _seconds(self, stamp_ns: int) -> float:
        return (stamp_ns - self._origin_ns) / 1e9

    def _usable_boxes(self, batches: list[tuple[int, Sequence[Detection]]]) -> list[tuple[float, list[Detection]]]:
        """Each batch with its time on the tracker's clock, nearest boxes first."""
        kept, most = [], self.settings.max_objects
        for stamp_ns, detections in batches:
            time = self._seconds(stamp_ns)
            if len(detections) > MAX_DETECTIONS:
                self._warnings.append(f"a frame's boxes were refused: the limit is {MAX_DETECTIONS}")
            elif not self._tracker.reaches(time):
                self._warnings.append(f"boxes stamped {self._tracker.time - time:.2f} s ago belong to no recent frame")
            else:
                boxes = sorted(usable(detections, self.camera, self.settings), key=lambda found: -found.box[3])
                if len(boxes) > most:
                    self._warnings.append(f"of {len(boxes)} boxes, only the nearest {most} were kept (`max_objects`)")
                kept.append((time, boxes[:most]))
        return kept

    def _ego_motion(
        self, now: Observation, interval: float | None, points: Array, odometry: Array | None
    ) -> EgoMotion | None:
        if not (self._previous and self._previous.stereo and interval):
            return None
        ego, detail, trajectory = None, self._previous.stereo.detail, self._trajectory
        if odometry is not None and self._odometry is not None:
            ego = EgoMotion.from_odometry(np.linalg.inv(self._odometry) @ odometry)
        elif now.walk:
            ego = estimate_ego_motion(self.camera, points, now.walk.flow, detail, trajectory.guess(interval))
            ego = ego if ego and trajectory.plausible(ego, interval) else None
        if ego and self.settings.self_calibrate and len(points) >= MIN_POINTS:
            self._bias.update(points, ego.left_terms(self.camera, points, detail), interval)
        if ego is None:
            self._warnings.append("the camera's own motion is lost, so velocities are unknown")
        trajectory.advance(ego, interval, detail)
        return ego

    def _find_movers(self, now: Observation, ego: EgoMotion | None, ground: Ground) -> Array | None:
        """Start tracks on motion that neither the camera's nor a box explains. Returns where the first does not."""
        if not (ego and now.walk and now.stereo and self._previous and self._previous.stereo):
            return None
        unexplained = unexplained_motion(
            self.camera, now.stereo, self._previous.stereo.detail, now.walk, ego.previous_from_current
        )
        if self.settings.find_movers:
            unboxed = unexplained & self._tracker.undetected_cells()
            self._tracker.adopt(mover_boxes(self.camera, now.stereo, unboxed, ground))
        return unexplained

    def _measure(self, now: Observation, interval: float | None, ego: EgoMotion | None, ground: Ground) -> Measured:
        camera, tracks = self.camera, self._tracker.in_view()[: self.settings.max_objects]
        if not tracks or now.blank:
            return Measured(np.zeros((camera.height, camera.width), np.uint16))
        boxes = clipped(np.array([track.box for track in tracks]), camera)
        crops = self.observer.inspect(camera, now, self._previous, boxes, ego.previous_from_current if ego else None)
        time, min_speed = self._tracker.time, self.settings.min_speed
        return measure_tracks(
            tracks,
            boxes,
            crops,
            Surroundings(camera, time, interval or 1, now.stereo, ground, self._trajectory, min_speed),
        )


def quality_for(settings: Settings, backend: Backend) -> str:
    return settings.quality if settings.quality != "auto" else "fast" if backend.name == "cpu" else "accurate"


class _Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        started = perf_counter()
        yield
        self.seconds[stage] = perf_counter() - started
