"""The rectified camera and rigid motions. Axes are optical: x right, y down, z forward."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ..arrays import Array
from ..errors import InputError

MIN_SIDE, MAX_SIDE, MAX_PIXELS = 64, 8192, 20_000_000
MIN_BASELINE, MAX_BASELINE = 0.005, 5.0


@dataclass(frozen=True)
class Camera:
    """A rectified left camera, in pixels. The right one is `baseline` metres along x; None means none."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    baseline: float | None = None

    def __post_init__(self) -> None:
        check_size(self.width, self.height)
        if not (0 < self.fx < 1e6 and 0 < self.fy < 1e6 and abs(self.cx) < 1e6 and abs(self.cy) < 1e6):
            raise InputError(
                f"the calibration cannot be right: focal length {self.fx:g} x {self.fy:g}, "
                f"centre {self.cx:g}, {self.cy:g}"
            )
        if self.baseline is not None and not MIN_BASELINE <= self.baseline <= MAX_BASELINE:
            hint = " Is the calibration in millimetres?" if self.baseline > MAX_BASELINE else ""
            raise InputError(
                f"a baseline of {self.baseline:g} m is implausible "
                f"({MIN_BASELINE} to {MAX_BASELINE:g} m is accepted).{hint}"
            )

    @property
    def focal_baseline(self) -> float:
        """Depth times disparity; NaN for a single camera."""
        return self.fx * self.baseline if self.baseline else math.nan

    @property
    def intrinsics(self) -> tuple[float, float, float, float, float]:
        """fx, fy, cx, cy and `focal_baseline`, as the compiled loops take them."""
        return float(self.fx), float(self.fy), float(self.cx), float(self.cy), self.focal_baseline

    @property
    def matrix(self) -> Array:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], float)

    def resized(self, width: int, height: int) -> "Camera":
        across, down = width / self.width, height / self.height
        return replace(
            self,
            width=width,
            height=height,
            fx=self.fx * across,
            fy=self.fy * down,
            cx=(self.cx + 0.5) * across - 0.5,
            cy=(self.cy + 0.5) * down - 0.5,
        )

    def pixels(self) -> Array:
        """The x and y of every pixel, as (H, W, 2)."""
        return np.stack(np.meshgrid(np.arange(self.width), np.arange(self.height)), -1).astype(np.float32)

    def unproject(self, pixels: Array, depth: Array) -> Array:
        """Points (..., 3) at `pixels` (..., 2) and `depth` (...)."""
        x, y = (pixels[..., 0] - self.cx) / self.fx, (pixels[..., 1] - self.cy) / self.fy
        return np.stack([x * depth, y * depth, depth], -1)

    def project(self, points: Array) -> Array:
        """Pixels (..., 2) of `points` (..., 3); NaN for those behind the camera."""
        depth = np.where(points[..., 2] > 1e-3, points[..., 2], np.nan)
        x, y = points[..., 0] / depth, points[..., 1] / depth
        return np.stack([x * self.fx + self.cx, y * self.fy + self.cy], -1)

    def rigid_flow(self, depth: Array, other_from_reference: Array) -> Array:
        """The flow (H, W, 2) of a still world with this `depth`."""
        pixels = self.pixels()
        return self.project(transform(other_from_reference, self.unproject(pixels, depth))) - pixels


def check_size(width: int, height: int) -> None:
    if min(width, height) < MIN_SIDE or max(width, height) > MAX_SIDE or width * height > MAX_PIXELS:
        raise InputError(
            f"an image of {width}x{height} is outside the limits: sides of {MIN_SIDE} to {MAX_SIDE} pixels, "
            f"and {MAX_PIXELS // 1_000_000} megapixels"
        )


def rigid(rotation_vector: Array | tuple[float, ...], translation: Array | tuple[float, ...]) -> Array:
    """The 4x4 transform that rotates, then translates."""
    matrix = np.eye(4)
    matrix[:3, :3] = cv2.Rodrigues(np.asarray(rotation_vector, float))[0]
    matrix[:3, 3] = np.ravel(translation)
    return matrix


def rotation_vector(matrix: Array) -> Array:
    return cv2.Rodrigues(np.ascontiguousarray(matrix[:3, :3]))[0].ravel()


def transform(matrix: Array, points: Array) -> Array:
    """Apply a 4x4 transform to points (..., 3)."""
    return np.asarray(points @ matrix[:3, :3].T + matrix[:3, 3])
