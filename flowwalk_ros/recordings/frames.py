"""What every kind of recording gives."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from ..arrays import Array
from ..errors import InputError
from ..perception.detections import Detection
from ..perception.rig.calibration import Calibration
from ..street.scene import TrueObject


@dataclass(frozen=True)
class Frame:
    """One stereo pair. Its images are decoded on demand, so that passing over it costs nothing."""

    index: int
    stamp_ns: int
    calibrations: tuple[Calibration, Calibration]
    decode: Callable[[], tuple[Array, Array]]  # left and right: grey (H, W) or RGB (H, W, 3)
    detections: list[Detection] | None = None  # None where the detector did not run
    world_from_camera: Array | None = None  # from the vehicle's odometry
    truth: list[TrueObject] | None = None  # for scoring, where the recording has labels
    true_pose: Array | None = None  # likewise: world_from_camera
    true_depth: Callable[[], Array] | None = None
    frame_id: str = "camera_left_optical"
    detect: Callable[[Calibration, Array], list[Detection]] | None = None  # `loaded` runs it on the left image

    def loaded(self, decoded: tuple[Array, Array] | None = None) -> "Frame":
        """With its images in memory and its boxes found."""
        images = decoded or self.decode()
        detections = self.detect(self.calibrations[0], images[0]) if self.detect else self.detections
        return replace(self, decode=lambda: images, detections=detections, detect=None)


@dataclass
class Recording:
    name: str
    count: int  # of frames; an upper bound for a bag
    read: Callable[[], Iterator[Frame]]
    losses: list[str] = field(default_factory=list)  # what was missing or cut off; complete after reading
    label_jitter: float = 0  # m/s by which true velocities are themselves in doubt


def readable(frames: Iterable[Frame], faults: list[str]) -> Iterator[Frame]:
    """Each frame, loaded. One whose images cannot be read is skipped, and its cause added to `faults`."""
    count = 0
    for frame in frames:
        count += 1
        try:
            yield frame.loaded()
        except InputError as error:
            faults.append(f"frame {frame.index}: {error}")
    if len(faults) == count:
        raise InputError(faults[0] if faults else "the recording has no frame in the chosen time")


def raise_faults(faults: list[str]) -> None:
    """Call it once the results are safe."""
    if faults:
        raise InputError(f"{faults[0]} (frames skipped: {len(faults)}; the results hold all the others)")


def excerpt(frames: Iterable[Frame], start: float, duration: float | None) -> Iterator[Frame]:
    """The frames from `start` seconds after the first, for `duration` seconds."""
    first_ns = None
    for frame in frames:
        first_ns = frame.stamp_ns if first_ns is None else first_ns
        elapsed = (frame.stamp_ns - first_ns) / 1e9 - start
        if duration is not None and elapsed >= duration - 1e-9:
            return
        if elapsed >= -1e-9 or not start:
            yield frame
