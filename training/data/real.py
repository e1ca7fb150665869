"""Turns recordings into stored examples: the pair, the left image before it, and weak labels."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from flowwalk_ros.arrays import Array
from flowwalk_ros.errors import InputError
from flowwalk_ros.perception.camera import Camera
from flowwalk_ros.perception.detections import usable
from flowwalk_ros.perception.rig.calibration import Rig
from flowwalk_ros.perception.rig.corners import corner_motion
from flowwalk_ros.perception.rig.images import grey, read_image, resized
from flowwalk_ros.perception.settings import Settings
from flowwalk_ros.recordings.frames import Recording

from .store import load_example, save_example
from .weak_labels import checked_disparity, checked_flow

log = logging.getLogger(__name__)
MaskTeacher = Callable[[Array, Array], Array]  # from a grey image and its boxes to `instances`
_VERSION = 1
_LEAST_FILL = 0.1  # of a box by its mask; less means that the teacher found no object there
_PIXELS = 520_000
_LONGEST_GAP_NS = 350_000_000
_SHORTEST_GAP_NS = 60_000_000


@dataclass(frozen=True)
class Boxed:
    """A stored frame on which the detector found something, and the camera's motion to the one before."""

    frame: Path
    previous: Path
    boxes: Array
    motion: Array
    masks: Path | None = None  # an example with `instances`, numbered from 1 as the boxes are


def prepare_recording(recording: Recording, cache: Path, settings: Settings) -> tuple[list[list[Path]], list[Boxed]]:
    """Store each frame that is not stored yet. Returns them as runs of consecutive frames, and those with boxes."""
    runs: list[list[Path]] = []
    boxed: list[Boxed] = []
    last: tuple[int, Camera] | None = None
    for stamp_ns, camera, left, right, boxes in _pairs(recording, settings):
        if last is None or camera != last[1] or not 0 < stamp_ns - last[0] < _LONGEST_GAP_NS:
            runs.append([])
        previous = runs[-1][-1] if runs[-1] else None
        runs[-1].append(_store(cache, left, right, camera, previous))
        if previous and len(boxes):
            stored = load_example(runs[-1][-1])
            motion = corner_motion(camera, left, np.array(stored["previous"]), stored["disparity"].astype(np.float32))
            boxed += [] if motion is None else [Boxed(runs[-1][-1], previous, boxes, motion)]
        last = stamp_ns, camera
    return runs, boxed


def with_masks(entry: Boxed, teacher: MaskTeacher, cache: Path) -> Boxed | None:
    """The frame with the teacher's masks, and only those boxes that have one."""
    folder = cache / hashlib.sha256(f"{_VERSION} {entry.frame.name}".encode() + entry.boxes.tobytes()).hexdigest()[:24]
    if not folder.exists():
        instances = teacher(np.array(load_example(entry.frame)["left"]), entry.boxes)
        areas = np.bincount(instances.ravel(), minlength=len(entry.boxes) + 1)[1:]
        found = areas > _LEAST_FILL * (entry.boxes[:, 2:] - entry.boxes[:, :2]).prod(1)
        numbers = np.array([0, *(found.cumsum() * found)], np.uint16)
        save_example(folder, instances=numbers[instances], boxes=entry.boxes[found])
    boxes = np.array(load_example(folder)["boxes"])
    return replace(entry, boxes=boxes, masks=folder) if len(boxes) else None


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


def _pairs(recording: Recording, settings: Settings) -> Iterator[tuple[int, Camera, Array, Array, Array]]:
    """Grey pairs and their boxes, at about the size and rate at which the networks see them."""
    rigs: dict[object, Rig] = {}
    last_ns = None
    for frame in recording.read():
        if last_ns is not None and 0 <= frame.stamp_ns - last_ns < _SHORTEST_GAP_NS:
            continue
        try:
            frame = frame.loaded()
        except InputError as error:
            log.warning("Skipping frame %d of %s: %s", frame.index, recording.name, error)
            continue
        images, last_ns = frame.decode(), frame.stamp_ns
        if frame.calibrations not in rigs:
            raw = images[0].shape[1::-1] == frame.calibrations[0].raw_size
            rigs[frame.calibrations] = Rig(*frame.calibrations, settings.baseline, settings.rectify or raw)
        rig = rigs[frame.calibrations]
        left, right = (
            _reduced(rig.align(grey(image), side)) for image, side in zip(images, ("left", "right"), strict=True)
        )
        boxes = usable(frame.detections or [], rig.camera, settings).boxes
        yield (
            frame.stamp_ns,
            rig.camera.resized(*left.shape[::-1]),
            left,
            right,
            boxes * left.shape[1] / rig.camera.width,
        )
