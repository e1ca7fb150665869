"""From calibration as drivers and files give it to an ideal rectified pair. Serves nodes and replay alike."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from ...arrays import Array
from ...errors import InputError
from ..camera import Camera, check_size


@dataclass(frozen=True)
class Calibration:
    """One camera, with the fields of `sensor_msgs/CameraInfo`. Matrices are flat, row by row."""

    width: int
    height: int
    projection: tuple[float, ...]
    matrix: tuple[float, ...] = ()
    distortion: tuple[float, ...] = ()
    rotation: tuple[float, ...] = ()
    fisheye: bool = False
    binning: tuple[int, int] = (1, 1)
    region: tuple[int, int, int, int] = (0, 0, 0, 0)  # x, y, width, height; no size means all
    raw_size: tuple[int, int] | None = None  # where unrectified images have another size, as in KITTI

    @classmethod
    def pair(cls, camera: Camera) -> tuple["Calibration", "Calibration"]:
        """The left and right calibration that describe `camera`."""
        left, right = (
            (camera.fx, 0, camera.cx, shift, 0, camera.fy, camera.cy, 0, 0, 0, 1, 0)
            for shift in (0, -camera.fx * (camera.baseline or 0))
        )
        return cls(camera.width, camera.height, left), cls(camera.width, camera.height, right)

    def on_image(self, matrix: tuple[float, ...]) -> Array:
        """A full-sensor matrix in the pixels of the binned and cropped image (REP 104)."""
        shifted = np.array([[1, 0, -self.region[0]], [0, 1, -self.region[1]], [0, 0, 1]])
        binned = np.diag([1 / self.binning[0], 1 / self.binning[1], 1])
        return np.asarray(binned @ shifted @ np.reshape(matrix, (3, -1)))

    def camera(self, side: str) -> Camera:
        if not np.isfinite(self.projection).all():
            raise InputError(f"the {side} calibration holds a value that is not finite")
        if not any(self.projection):
            raise InputError(f"the {side} calibration is all zeros: the camera is not calibrated")
        (fx, _, cx, _), (_, fy, cy, _), _ = self.on_image(self.projection).tolist()
        width, height = self.region[2] or self.width, self.region[3] or self.height
        return Camera(width // self.binning[0], height // self.binning[1], fx, fy, cx, cy)


class Rig:
    """Checks a pair of calibrations, and turns their images into the pair that `camera` describes."""

    def __init__(
        self, left: Calibration, right: Calibration | None, baseline: float = 0, rectify: bool = False
    ) -> None:
        self.camera = left.camera("left")
        self._raw_size = left.raw_size
        self._size = (rectify and left.raw_size) or (self.camera.width, self.camera.height)
        self._maps = {"left": _rectification(left, self.camera) if rectify else None}
        if right is None:
            return
        other = right.camera("right")
        if (other.width, other.height) != (self.camera.width, self.camera.height):
            raise InputError(
                f"the left calibration is for {self.camera.width}x{self.camera.height} "
                f"and the right for {other.width}x{other.height}"
            )
        self.camera = replace(self.camera, baseline=baseline or _baseline(left, right))
        if rectify:
            self._maps["right"] = _rectification(right, self.camera)
        elif np.abs(other.matrix - self.camera.matrix).max() > 0.01:
            # Differing centres offset every disparity. Resampling removes that here, once.
            self._maps["right"] = _maps(other.matrix, np.zeros(4), np.eye(3), self.camera, fisheye=False)
        else:
            self._maps["right"] = None

    def align(self, image: Array, side: str) -> Array:
        """The `side` ("left" or "right") image as `camera` would see it."""
        height, width = image.shape[:2]
        check_size(width, height)
        if (width, height) != self._size:
            hint = ": it is unrectified, so turn `rectify` on" if (width, height) == self._raw_size else ""
            raise InputError(
                f"the {side} image is {width}x{height}, "
                f"but its calibration is for {self._size[0]}x{self._size[1]}{hint}"
            )
        maps = self._maps[side]
        return image if maps is None else cv2.remap(image, *maps, cv2.INTER_LINEAR)


def _baseline(left: Calibration, right: Calibration) -> float:
    baseline = left.projection[3] / left.projection[0] - right.projection[3] / right.projection[0]
    if abs(baseline) < 1e-9:
        raise InputError(
            "the baseline is zero: P[3] is the same for both cameras. "
            "Correct the right calibration, or give the distance in metres as the `baseline` setting"
        )
    if baseline < 0:
        raise NegativeBaselineError(-baseline)
    return baseline


class NegativeBaselineError(InputError):
    """The calibration puts the right camera on the left. Only the images can tell why."""

    def __init__(self, distance: float):
        super().__init__("the baseline is negative: the cameras are swapped, or P[3] has the wrong sign")
        self.distance = distance

    def explained(self, swapped: bool | None) -> InputError:
        if swapped is None:
            return self
        if swapped:
            return InputError("the cameras are swapped: exchange the left and right images and calibrations")
        return InputError(
            "the images are in order, but the baseline is negative: the right P[3] must be -fx * baseline. "
            f"Correct its sign, or set `baseline` to {self.distance:.4g}"
        )


def _rectification(calibration: Calibration, camera: Camera) -> tuple[Array, Array]:
    usable = len(calibration.matrix) == len(calibration.rotation) == 9 and calibration.matrix[0] > 0
    counts = (4,) if calibration.fisheye else (0, 4, 5, 8, 12, 14)
    numbers = (*calibration.matrix, *calibration.distortion, *calibration.rotation)
    if not (usable and len(calibration.distortion) in counts and np.isfinite(numbers).all()):
        raise InputError("`rectify` needs each camera's K, D and R, which this calibration lacks")
    rotation = np.reshape(calibration.rotation, (3, 3)).astype(float)
    if abs(np.linalg.det(rotation) - 1) > 0.01:
        raise InputError("`rectify` needs each camera's R, and this calibration's is not a rotation")
    distortion = np.array(calibration.distortion or (0,) * 4, float)
    return _maps(calibration.on_image(calibration.matrix), distortion, rotation, camera, calibration.fisheye)


def _maps(matrix: Array, distortion: Array, rotation: Array, to: Camera, fisheye: bool) -> tuple[Array, Array]:
    build = cv2.fisheye.initUndistortRectifyMap if fisheye else cv2.initUndistortRectifyMap
    return build(matrix, distortion, rotation, to.matrix, (to.width, to.height), cv2.CV_16SC2)
