"""What every kind of recording gives."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from ..arrays import Array
from ..errors import InputError
from ..perception.calibration import Calibration
from ..perception.detections import Detection


@dataclass(frozen=True)
class Frame:
    """One stereo pair. Its images are decoded on demand, so that passing over it costs nothing."""

    index: int
    stamp_ns: int
    calibrations: tuple[Calibration, Calibration]
    decode: Callable[[], tuple[Array, Array]]  # left and right: grey (H, W) or RGB (H, W, 3)
    detections: list[Detection] | None = None  # None where the detector did not run
    world_from_camera: Array | None = None  # from the vehicle's odometry


@dataclass
class Recording:
    name: str
    count: int  # of frames; an upper bound for a bag
    read: Callable[[], Iterator[Frame]]
    losses: list[str] = field(default_factory=list)  # what was missing or cut off; complete after reading


def select(frames: Iterable[Frame], start: float, duration: float | None, stride: int) -> Iterator[Frame]:
    """Every `stride`th frame from `start` seconds after the first, for `duration` seconds."""
    first_ns, taken = None, 0
    for frame in frames:
        first_ns = frame.stamp_ns if first_ns is None else first_ns
        elapsed = (frame.stamp_ns - first_ns) / 1e9 - start
        if duration is not None and elapsed >= duration - 1e-9:
            return
        if elapsed >= -1e-9 or not start:
            if taken % stride == 0:
                yield frame
            taken += 1


def decode_image(data: bytes | Array, name: str) -> Array:
    """A PNG or JPEG as grey or RGB, in its own bit depth."""
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR | cv2.IMREAD_IGNORE_ORIENTATION
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        image = None
    if image is None:
        raise InputError(f"{name} is not a readable image")
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if image.ndim == 3 else image


def read_image(path: Path) -> Array:
    return decode_image(path.read_bytes(), str(path))
