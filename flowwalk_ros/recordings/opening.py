"""Opens a recording of whatever kind it is."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..errors import InputError
from ..messages.topics import Topics
from ..perception.detections import Detection
from ..perception.settings import Settings
from ..street.layouts import demo_street
from .bag import open_bag
from .bag_files import is_one_bag, storage_files
from .detections_csv import read_detections
from .frames import Frame, Recording
from .kitti import is_kitti, open_kitti, tracking_sequences
from .street import street_recording

STREET = "street"  # names the rendered street, where no such file exists


@dataclass(frozen=True)
class Source:
    """Where a recording is, and where its boxes come from if not from the recording itself."""

    path: Path
    sequence: str | None = None
    detections: Path | None = None  # a CSV file
    detector: str | None = None  # an ONNX file, or "" for the built-in one
    topics: Topics = field(default_factory=Topics)

    @property
    def name(self) -> str:
        """Without its folders, since reports get sent on."""
        return f"{self.path.absolute().name} {self.sequence or ''}".strip()

    def with_detections(self, csv: Path | None) -> "Source":
        return replace(self, detections=csv)

    def absolute(self) -> "Source":
        return replace(
            self,
            path=self.path.absolute() if self.path.exists() else self.path,
            detections=self.detections and self.detections.absolute(),
        )

    def open(
        self, settings: Settings | None = None, truth: bool = False, label_boxes_every: int | None = None
    ) -> Recording:
        """`truth` adds labels and GPS. With `label_boxes_every`, labels give the boxes on every nth frame."""
        settings = settings or Settings()
        recording = self._plain(settings, truth)
        if self.detections:
            boxes = read_detections(self.detections)
            return _each(recording, lambda frame: replace(frame, detections=boxes.get(frame.index)))
        if self.detector is not None:
            from ..detector.model import Detector

            detector = Detector(self.detector, settings)
            return _each(recording, lambda frame: replace(frame, detections=None, detect=detector.detect_in))
        if label_boxes_every is None:
            return recording
        return _each(recording, lambda frame: replace(frame, detections=_labelled(frame, label_boxes_every)))

    def _plain(self, settings: Settings, truth: bool) -> Recording:
        if not self.path.exists():
            if str(self.path) == STREET:
                return street_recording(demo_street())
            raise InputError(f"{self.path} does not exist")
        recording = open_kitti(self.path, self.sequence, truth) if self.path.is_dir() else None
        if recording is None and storage_files(self.path):
            if self.path.is_dir() and not is_one_bag(self.path):
                raise InputError(f"{self.path} holds several bags: name one")
            recording = open_bag(self.path, self.topics, settings.pair_tolerance, truth)
        if recording is None:
            raise InputError(
                f"{self.path} is not a bag, nor a KITTI raw, odometry or tracking folder with both cameras"
            )
        return recording


def expand(source: Source) -> list[Source]:
    """A KITTI tracking folder stands for all its sequences, and a folder of recordings for those."""
    path = source.path
    if not source.sequence and (names := tracking_sequences(path)):
        return [replace(source, sequence=name) for name in names]
    if not path.is_dir() or is_kitti(path) or is_one_bag(path):
        return [source]
    inner = (child for child in sorted(path.iterdir()) if storage_files(child) or is_kitti(child))
    return [each for child in inner for each in expand(replace(source, path=child))] or [source]


def _labelled(frame: Frame, every: int) -> list[Detection] | None:
    if not every or frame.index % every:
        return None
    return (
        frame.detections
        if frame.truth is None or frame.detections is not None
        else [true.detection for true in frame.truth]
    )


def _each(recording: Recording, change: Callable[[Frame], Frame]) -> Recording:
    return replace(recording, read=lambda: map(change, recording.read()))
