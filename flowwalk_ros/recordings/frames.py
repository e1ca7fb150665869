"""What every kind of recording gives."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from ..arrays import Array
from ..perception.calibration import Calibration
from ..perception.detections import Detection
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


@dataclass
class Recording:
    name: str
    count: int  # of frames; an upper bound for a bag
    read: Callable[[], Iterator[Frame]]
    losses: list[str] = field(default_factory=list)  # what was missing or cut off; complete after reading
    label_jitter: float = 0  # m/s by which true velocities are themselves in doubt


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
