"""KITTI raw drives, odometry sequences and tracking sequences."""

from collections.abc import Iterator
from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np

from ..arrays import Array
from ..errors import InputError
from ..perception.rig.images import read_image
from .frames import Frame, Recording
from .kitti_calibration import read_calibrations, read_lines
from .kitti_truth import with_raw_truth, with_tracking_truth

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg")
_NOMINAL_PERIOD_NS = 100_000_000


def split_folder(path: Path) -> Path:
    """A KITTI set may be named by its `training` folder or by that folder's parent."""
    return next((path / name for name in ("training", "testing") if (path / name).is_dir()), path)


def is_kitti(path: Path) -> bool:
    return any((split_folder(path) / name).is_dir() for name in ("image_0", "image_2", "image_00", "image_02"))


def tracking_sequences(path: Path) -> list[str]:
    """Empty for any other layout."""
    return sorted(child.name for child in split_folder(path).glob("image_02/[0-9]*") if child.is_dir())


def open_kitti(path: Path, sequence: str | None, truth: bool = False) -> Recording | None:
    """The recording in the folder `path`, or None if it has none of KITTI's layouts. `truth` adds labels and GPS."""
    root = split_folder(path)
    sequence = sequence and sequence.zfill(4)
    for left in (2, 0):
        raw = [root / f"image_0{number}" for number in (left, left + 1)]
        odometry = [root / f"image_{number}" for number in (left, left + 1)]
        if all((folder / "data").is_dir() for folder in raw):
            places = [folder / "calib_cam_to_cam.txt" for folder in (root, root.absolute().parent)]
            places.append(root.resolve().parent / "calib_cam_to_cam.txt")
            calibration = next((place for place in places if place.exists()), places[1])
            recording = _recording(path.name, [f / "data" for f in raw], calibration, left, raw[0] / "timestamps.txt")
            return with_raw_truth(recording, root / "oxts" / "data", calibration, left) if truth else recording
        if all(folder.is_dir() for folder in raw):
            names = tracking_sequences(path)
            if sequence is None and len(names) == 1:
                sequence = names[0]
            if sequence not in names:
                raise InputError(f"{path} holds the sequences {', '.join(names)}: choose one with --sequence")
            folders = [folder / str(sequence) for folder in raw]
            recording = _recording(str(sequence), folders, root / "calib" / f"{sequence}.txt", left, None)
            return with_tracking_truth(recording, root, left) if truth else recording
        if all(folder.is_dir() for folder in odometry):
            return _recording(path.name, odometry, root / "calib.txt", left, root / "times.txt")
    return None


def _recording(name: str, folders: list[Path], calibration: Path, left: int, times: Path | None) -> Recording:
    lefts, rights = (_numbered_images(folder) for folder in folders)
    numbers = sorted(lefts.keys() & rights.keys())
    if not numbers:
        raise InputError(f"{folders[0]} and {folders[1]} hold no pair of images with the same number")
    stamps = _stamps(times, sorted(lefts))
    height, width = _first_readable([lefts[number] for number in numbers[:10]]).shape[:2]
    calibrations = read_calibrations(calibration, left, width, height)

    def read() -> Iterator[Frame]:
        for number in numbers:
            yield Frame(number, stamps[number], calibrations, partial(_pair, lefts[number], rights[number]))

    recording = Recording(name, len(numbers), read)
    known = lefts.keys() | rights.keys()
    if missing := max(known) - min(known) + 1 - len(numbers):
        candidates = (number for before in [min(known) - 1, *numbers] if (number := before + 1) not in numbers)
        recording.losses.append(f"{missing} frames lack one or both images, the first being {next(candidates)}")
    return recording


def _pair(left: Path, right: Path) -> tuple[Array, Array]:
    return read_image(left), read_image(right)


def _first_readable(paths: list[Path]) -> Array:
    try:
        return read_image(paths[0])
    except InputError:
        if len(paths) == 1:
            raise
        return _first_readable(paths[1:])


def _numbered_images(folder: Path) -> dict[int, Path]:
    images = (path for path in sorted(folder.iterdir()) if path.suffix.lower() in IMAGE_SUFFIXES)
    return {int(path.stem): path for path in images if path.stem.isdecimal()}


def _stamps(path: Path | None, numbers: list[int]) -> dict[int, int]:
    """Each frame's time. Line n belongs to frame n, unless the file was cut to the frames that are there."""
    if path is None or not path.exists():
        return {number: number * _NOMINAL_PERIOD_NS for number in numbers}
    lines = [line.strip() for line in read_lines(path) if line.strip()]
    if numbers[-1] < len(lines):
        lines = [lines[number] for number in numbers]
    elif len(lines) != len(numbers):
        raise InputError(f"{path} has {len(lines)} timestamps, but the frames go up to {numbers[-1]}")
    stamps = {}
    for number, line in zip(numbers, lines, strict=True):
        try:
            dated = ":" in line
            stamps[number] = int(np.datetime64(line, "ns").astype(np.int64) if dated else Decimal(line) * 10**9)
        except (ValueError, ArithmeticError):
            raise InputError(f"{path}: {line[:40]!r} is not a timestamp") from None
    return stamps
