"""Turns recordings into stored examples: the pair, the left image before it, and weak labels."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from flowwalk_ros.arrays import Array
from flowwalk_ros.perception.calibration import Rig
from flowwalk_ros.perception.camera import Camera
from flowwalk_ros.perception.images import grey, resized
from flowwalk_ros.recordings.frames import Recording, read_image

from .store import load_example, save_example
from .weak_labels import checked_disparity, checked_flow

_VERSION = 1
_PIXELS = 520_000
_LONGEST_GAP_NS = 350_000_000
_SHORTEST_GAP_NS = 60_000_000


def prepare_recording(recording: Recording, cache: Path, rectify: bool) -> list[list[Path]]:
    """Store each frame that is not stored yet. Returns the examples as runs of consecutive frames."""
    runs: list[list[Path]] = []
    last: tuple[int, Camera] | None = None
    for stamp_ns, camera, left, right in _pairs(recording, rectify):
        if last is None or camera != last[1] or not 0 < stamp_ns - last[0] < _LONGEST_GAP_NS:
            runs.append([])
        runs[-1].append(_store(cache, left, right, camera, runs[-1][-1] if runs[-1] else None))
        last = stamp_ns, camera
    return runs


def prepare_pairs(folder: Path, cache: Path) -> list[list[Path]]:
    """The same for unrelated rectified pairs in `left/` and `right/`, which need no calibration."""
    runs = []
    for path in sorted((folder / "left").iterdir()):
        left, right = (_reduced(grey(read_image(folder / side / path.name))) for side in ("left", "right"))
        runs.append([_store(cache, left, right, None, None)])
    return runs


def _store(cache: Path, left: Array, right: Array, camera: Camera | None, previous: Path | None) -> Path:
    content = f"{_VERSION} {camera} {previous and previous.name}".encode() + left.tobytes() + right.tobytes()
    digest = hashlib.sha256(content)
    folder = cache / digest.hexdigest()[:24]
    if folder.exists():
        return folder
    arrays = {"left": left, "right": right, "disparity": checked_disparity(left, right)}
    if camera:
        arrays["intrinsics"] = np.array(camera.intrinsics)
    if camera and previous:
        earlier = {name: np.array(values) for name, values in load_example(previous).items()}
        arrays["previous"] = earlier["left"]
        arrays["backward"] = checked_flow(camera, left, earlier["left"], arrays["disparity"])
        if digest.digest()[0] % 2:  # live flow runs backwards in time, so half as much forward flow will do
            disparity = earlier["disparity"].astype(np.float32)
            arrays["forward"] = checked_flow(camera, earlier["left"], left, disparity)
    save_example(folder, **arrays)
    return folder


def _reduced(image: Array) -> Array:
    scale = min(1, (_PIXELS / image.size) ** 0.5)
    return resized(image, (round(image.shape[1] * scale), round(image.shape[0] * scale)))


def _pairs(recording: Recording, rectify: bool) -> Iterator[tuple[int, Camera, Array, Array]]:
    """Grey pairs at about the size and rate at which the networks see them."""
    rigs: dict[object, Rig] = {}
    last_ns = None
    for frame in recording.read():
        if last_ns is not None and 0 <= frame.stamp_ns - last_ns < _SHORTEST_GAP_NS:
            continue
        last_ns = frame.stamp_ns
        if frame.calibrations not in rigs:
            rigs[frame.calibrations] = Rig(*frame.calibrations, rectify=rectify)
        rig = rigs[frame.calibrations]
        images = zip(frame.decode(), ("left", "right"), strict=True)
        left, right = (_reduced(rig.align(grey(image), side)) for image, side in images)
        yield frame.stamp_ns, rig.camera.resized(*left.shape[::-1]), left, right
