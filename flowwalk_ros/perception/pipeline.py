"""The whole method: a rectified pair and boxes in, a `Result` out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter

import cv2
import numpy as np

from ..arrays import Array
from ..engines.choice import choose_backend
from ..engines.interface import Backend
from ..engines.models import Models, working_size
from ..engines.networks import Networks
from ..errors import InputError
from .alignment import residual_rows
from .bias import DisparityBias
from .camera import Camera
from .detections import MAX_DETECTIONS, Detection, clipped, usable
from .ego_motion import EgoMotion, estimate_ego_motion
from .ground import NO_GROUND, Ground, find_ground
from .history import Trajectory
from .images import eight_bit, grey, resized
from .measurement import Measured, Surroundings, measure_tracks
from .movers import mover_boxes, unexplained_motion
from .points import COLUMNS, X, Y, select_points, vertical_offset
from .result import Result
from .settings import Settings
from .snapshot import Snapshot, Walk, band_passed, is_blank, trusted_stereo
from .tracker import Tracker

_STILL_POINTS = 1400


class Pipeline:
    """Keeps the little state that links frames. Use it from one thread at a time."""

    def __init__(
        self, camera: Camera, settings: Settings | None = None, backend: Backend | None = None, walk: str | None = None
    ):
        """`walk` may be "nonparametric", to take flow from the transitions without the regressor."""
        self.camera, self.settings = camera, settings or Settings()
        self.backend = backend or choose_backend(self.settings.backend)
        self.models = Models(self.settings.models)
        self.quality = quality_for(self.settings, self.backend)
        self.working_size = working_size(camera.width, camera.height, self.quality)
        self._scale = np.array([camera.width / self.working_size[0], camera.height / self.working_size[1]], np.float32)
        self._networks = Networks(self.backend.load(self.models.graphs(self.quality, self.working_size, walk)))
        self._ignored = _read_mask(self.settings.mask_image, self.working_size)
        self.recalibrate(camera)

    def recalibrate(self, camera: Camera) -> None:
        """Start afresh with another camera of the same size."""
        self.camera, self._tracker, self._bias = camera, Tracker(camera), DisparityBias(camera)
        self.reset()

    def reset(self) -> None:
        """Forget all earlier frames, as after a seek."""
        self._previous: Snapshot | None = None
        self._odometry: Array | None = None
        self._origin_ns = 0
        self._late: list[tuple[int, Sequence[Detection]]] = []
        self._trajectory = Trajectory()
        self._tracker.reset()

    def add_detections(self, stamp_ns: int, detections: Sequence[Detection]) -> None:
        """Boxes for an earlier frame, even one that was skipped. The next step carries them to the present."""
        self._late = [*self._late[-7:], (stamp_ns, detections)]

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
        tracker, warnings, watch = self._tracker, [], _Stopwatch()
        with watch("depth"):
            now = self._observe(left, right, stamp_ns)
            before, interval = self._link(now, warnings)
        with watch("walk"):
            walk = self._walk(now, before)
        with watch("tracks"):
            propagated = tracker.propagate(
                (stamp_ns - self._origin_ns) / 1e9, now.encoded.descriptors(8), walk and walk.flow
            )
            batches = self._usable_boxes(stamp_ns, detections, warnings)
        with watch("ego-motion"):
            points = self._still_points(now, propagated, batches)
            ego = self._ego_motion(now, before, interval, points, walk, world_from_camera, warnings)
            ground = find_ground(self.camera, now.stereo.known) if now.stereo else NO_GROUND
        with watch("tracks"):
            tracker.predict(self._trajectory.world_from_camera, self.settings)
            for time, boxes in batches:
                tracker.match(boxes, time)
            unexplained = self._find_movers(now, before, walk, ego, ground)
        with watch("objects"):
            measured = self._measure(now, walk and before, interval, ego, ground)
            tracker.remember(measured.instances)

        self._previous, self._odometry, self._late = now, world_from_camera, []
        return Result(
            stamp_ns=stamp_ns, camera=self.camera, image=eight_bit(left), instances=measured.instances,
            objects=measured.objects, measurements=measured.measurements, interval=interval, ego_motion=ego,
            world_from_camera=self._trajectory.world_from_camera, pose_covariance=self._trajectory.covariance,
            ground=ground, working_width=self.working_size[0], vertical_offset=vertical_offset(points),
            warnings=warnings, stage_seconds=watch.seconds,
            _stereo=now.stereo, _walk=walk and walk.flow, _unexplained=unexplained, _motions=measured.motions,
        )  # fmt: skip

    def describe(self, *images: Array) -> list[Array]:
        """Each image's descriptors at stride 4, with those of strides 8 and 16 stacked on. Resets the pipeline."""
        self.reset()
        return [
            self._networks.encode(resized(grey(image), self.working_size), None).stacked(4, 8, 16) for image in images
        ]

    def _observe(self, left: Array, right: Array | None, stamp_ns: int) -> Snapshot:
        camera = self.camera
        if (right is None) != (camera.baseline is None):
            raise InputError("a right image is needed if, and only if, the camera has a baseline")
        images = [grey(image) for image in (left, right) if image is not None]
        for image in images:
            if image.shape != (camera.height, camera.width):
                raise InputError(
                    f"an image is {image.shape[1]}x{image.shape[0]}, but the camera is {camera.width}x{camera.height}"
                )
        small = [resized(image, self.working_size) for image in images]
        encoded = self._networks.encode(small[0], small[1] if right is not None else None)
        stereo = None
        if right is not None:
            detail = band_passed(*images)  # before reading the result, so that a GPU works meanwhile
            disparity, confidence = encoded.disparity()
            stereo = trusted_stereo(
                camera,
                disparity * self._scale[0],
                confidence,
                detail,
                self._bias,
                self.settings.min_confidence,
                self._ignored,
            )
        return Snapshot(stamp_ns, encoded, is_blank(small[0]), stereo)

    def _link(self, now: Snapshot, warnings: list[str]) -> tuple[Snapshot | None, float | None]:
        """The previous frame and the seconds since, unless time has jumped."""
        if self._previous:
            interval = (now.stamp_ns - self._previous.stamp_ns) / 1e9
            if 0 < interval <= self.settings.max_gap:
                return self._previous, interval
            cause = f"time jumped by {interval:+.3f} s" if interval else "two frames have the same stamp"
            warnings.append(f"{cause}, so motion and tracks start afresh")
            self.reset()
        self._origin_ns = now.stamp_ns
        return None, None

    def _walk(self, now: Snapshot, before: Snapshot | None) -> Walk | None:
        if before is None or now.blank or before.blank:
            return None
        flow, confidence = self._networks.walk(now.encoded, before.encoded)
        return Walk(cv2.transform(flow, np.diag(self._scale)), confidence)

    def _usable_boxes(
        self, now_ns: int, own: Sequence[Detection] | None, warnings: list[str]
    ) -> list[tuple[float, list[Detection]]]:
        """Late batches of boxes and then this frame's own, each with its time on the tracker's clock."""
        batches = self._late if own is None else [*self._late, (now_ns, own)]
        kept = []
        for stamp_ns, detections in batches:
            time = (stamp_ns - self._origin_ns) / 1e9
            if len(detections) > MAX_DETECTIONS:
                warnings.append(f"{len(detections)} boxes for one frame were refused: the limit is {MAX_DETECTIONS}")
            elif not (self._tracker.reaches(time) and time <= self._tracker.time):
                warnings.append(
                    f"boxes stamped {self._tracker.time - time:.2f} s before this frame belong to no recent frame"
                )
            else:
                boxes = sorted(usable(detections, self.camera, self.settings), key=lambda found: -found.box[3])
                if len(boxes) > self.settings.max_objects:
                    warnings.append(
                        f"of {len(boxes)} boxes, only the nearest {self.settings.max_objects} were kept (`max_objects`)"
                    )
                kept.append((time, boxes[: self.settings.max_objects]))
        return kept

    def _find_movers(
        self, now: Snapshot, before: Snapshot | None, walk: Walk | None, ego: EgoMotion | None, ground: Ground
    ) -> Array | None:
        """Start tracks on motion that neither the camera's nor a box explains. Returns where the first does not."""
        if not (ego and walk and now.stereo and before and before.stereo):
            return None
        unexplained = unexplained_motion(self.camera, now.stereo, before.stereo.detail, walk, ego.previous_from_current)
        if self.settings.find_movers:
            self._tracker.adopt(
                mover_boxes(self.camera, now.stereo, unexplained & self._tracker.undetected_cells(), ground)
            )
        return unexplained

    def _still_points(self, now: Snapshot, propagated: Array, batches: list[tuple[float, list[Detection]]]) -> Array:
        """Points outside this frame's boxes and every propagated mask."""
        if now.stereo is None:
            return np.empty((0, COLUMNS))
        camera = self.camera
        taken = cv2.resize(propagated, (camera.width, camera.height), interpolation=cv2.INTER_NEAREST)
        for found in (found for time, boxes in batches if time == self._tracker.time for found in boxes):
            x0, y0, x1, y1 = map(int, found.box)
            taken[y0:y1, x0:x1] = 1
        whole = np.array([0.0, 0.0, camera.width, camera.height])
        return select_points(
            *now.stereo.detail, now.stereo.known, now.stereo.bias, taken, 0, whole, _STILL_POINTS, camera.intrinsics
        )

    def _ego_motion(
        self,
        now: Snapshot,
        before: Snapshot | None,
        interval: float | None,
        points: Array,
        walk: Walk | None,
        odometry: Array | None,
        warnings: list[str],
    ) -> EgoMotion | None:
        if not (before and before.stereo and interval):
            return None
        ego = None
        if odometry is not None and self._odometry is not None:
            ego = EgoMotion.from_odometry(np.linalg.inv(self._odometry) @ odometry)
        elif walk:
            ego = estimate_ego_motion(
                self.camera, points, walk.flow, before.stereo.detail, self._trajectory.guess(interval)
            )
            ego = ego if ego and self._trajectory.plausible(ego, interval) else None
            if ego and self.settings.self_calibrate:
                rows = residual_rows(points, before.stereo.detail[0], self.camera.intrinsics, ego.twist)
                self._bias.update(points[:, [X, Y]], rows, interval)
        if ego is None:
            warnings.append("the camera's own motion is lost, so velocities are unknown")
        self._trajectory.advance(ego, interval, before.stereo.detail)
        return ego

    def _measure(
        self, now: Snapshot, before: Snapshot | None, interval: float | None, ego: EgoMotion | None, ground: Ground
    ) -> Measured:
        camera, tracks = self.camera, self._tracker.in_view()[: self.settings.max_objects]
        if not tracks or now.blank:
            return Measured(np.zeros((camera.height, camera.width), np.uint16))
        boxes = clipped(np.array([track.box for track in tracks]), camera) / np.tile(self._scale, 2)
        motion = ego.previous_from_current if ego and before else None
        intrinsics = np.array(camera.resized(*self.working_size).intrinsics)
        crops = self._networks.objects(now.encoded, before and before.encoded, boxes, intrinsics, motion)
        around = Surroundings(
            camera, self._tracker.time, interval or 1, now.stereo, ground, self._trajectory, self.settings.min_speed
        )
        return measure_tracks(tracks, crops, around)


class _Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        started = perf_counter()
        yield
        self.seconds[stage] = self.seconds.get(stage, 0) + perf_counter() - started


def quality_for(settings: Settings, backend: Backend) -> str:
    return settings.quality if settings.quality != "auto" else "fast" if backend.name == "cpu" else "accurate"


def _read_mask(path: str, size: tuple[int, int]) -> Array | None:
    """True on the disparity's grid where the view is to be ignored."""
    if not path:
        return None
    mask = cv2.imread(str(Path(path).expanduser()), cv2.IMREAD_GRAYSCALE)
    if mask is None:
        raise InputError(f"the `mask_image` {path} is not a readable image")
    return np.asarray(
        cv2.resize(mask, (size[0] // 2, size[1] // 2), interpolation=cv2.INTER_AREA) < max(mask.max(), 1) / 2
    )
