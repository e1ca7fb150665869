"""Opens a recording of whatever kind it is."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..errors import InputError
from ..messages.topics import Topics
from .bag import open_bag
from .bag_files import storage_files
from .detections_csv import read_detections
from .frames import Frame, Recording
from .kitti import open_kitti


def open_recording(
    path: Path, sequence: str | None = None, detections: Path | None = None, topics: Topics | None = None,
    pair_tolerance: float = 0.008, truth: bool = False,
) -> Recording:
    """`detections` is a CSV file, which then takes the place of a bag's own boxes."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    recording = open_kitti(path, sequence, truth) if path.is_dir() else None
    if recording is None and storage_files(path):
        recording = open_bag(path, topics or Topics(), pair_tolerance)
    if recording is None:
        raise InputError(f"{path} is not a bag, nor a KITTI raw, odometry or tracking folder with both cameras")
    if detections is None:
        return recording
    boxes, frames = read_detections(detections), recording.read

    def read() -> Iterator[Frame]:
        return (replace(frame, detections=boxes.get(frame.index)) for frame in frames())

    return replace(recording, read=read)
