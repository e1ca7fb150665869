"""The KITTI 2012 and 2015 benchmarks: their scenes, and the formats of their maps."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from ..arrays import Array
from ..errors import InputError
from ..perception.rig.calibration import Calibration
from ..perception.rig.images import read_image
from .kitti import IMAGE_SUFFIXES, split_folder
from .kitti_calibration import read_calibrations

_LAYOUTS = (("image_2", "image_3", 2), ("image_0", "image_1", 0), ("colored_0", "colored_1", 2))


@dataclass(frozen=True)
class BenchmarkScene:
    root: Path
    number: int
    files: dict[tuple[int, int], Path]  # by eye (0 is left) and frame (10 or 11)
    left_camera: int

    @property
    def name(self) -> str:
        return f"{self.number:06}_10.png"

    def image(self, eye: int, frame: int) -> Array | None:
        return read_image(self.files[eye, frame]) if (eye, frame) in self.files else None

    def calibrations(self, width: int, height: int) -> tuple[Calibration, Calibration]:
        places = [self.root / folder / f"{self.number:06}.txt" for folder in ("calib_cam_to_cam", "calib")]
        path = next((place for place in places if place.exists()), None)
        if path is None:
            raise InputError(f"scene {self.number} has no calibration: neither {places[0]} nor {places[1]} exists")
        return read_calibrations(path, self.left_camera, width, height)

    def truth(self, *folders: str) -> Array | None:
        """The stored map in the first of `folders` that has this scene."""
        return next((read_image(path) for folder in folders if (path := self.root / folder / self.name).exists()), None)


def benchmark_scenes(path: Path) -> list[BenchmarkScene]:
    """Empty if `path` is not laid out as a benchmark."""
    root = split_folder(path)
    for *folders, camera in _LAYOUTS:
        files: dict[int, dict[tuple[int, int], Path]] = {}
        for eye, folder in enumerate(folders):
            for file in sorted((root / str(folder)).glob("[0-9]" * 6 + "_1[01].*")):
                if file.suffix.lower() in IMAGE_SUFFIXES:
                    files.setdefault(int(file.stem[:6]), {})[eye, int(file.stem[7:9])] = file
        if scenes := [
            BenchmarkScene(root, number, found, int(camera)) for number, found in files.items() if (0, 10) in found
        ]:
            return scenes
    return []


def decode_disparity(stored: Array) -> Array:
    return np.where(stored > 0, stored / np.float32(256), np.nan)


def decode_flow(stored: Array) -> Array:
    return np.where(stored[..., 2:] > 0, (stored[..., :2] - np.float32(32768)) / 64, np.nan)


def encode_disparity(disparity: Array) -> Array:
    """0 would mean "no value", so the least is 1."""
    return np.rint(np.nan_to_num(disparity) * 256).clip(1, 65535).astype(np.uint16)


def encode_flow(flow: Array) -> Array:
    """In the channel order that `cv2.imwrite` takes."""
    u, v = cv2.split(np.rint(np.nan_to_num(flow) * 64 + 32768).clip(0, 65535).astype(np.uint16))
    return cv2.merge([np.isfinite(flow[..., 0]).astype(np.uint16), v, u])
