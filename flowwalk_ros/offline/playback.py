"""Runs the pipeline over a recording, decoding ahead on another thread."""

import logging
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from .. import __version__
from ..arrays import Array
from ..errors import InputError
from ..perception.result import Result
from ..perception.session import Session
from ..recordings.frames import Frame, Recording, excerpt

log = logging.getLogger(__name__)
_AHEAD = 3
_MOST_KINDS_OF_WARNING = 20


@dataclass(frozen=True)
class Selection:
    start: float = 0  # seconds after the first frame
    duration: float | None = None
    stride: int = 1

    def frames(self, recording: Recording) -> Iterator[Frame]:
        return islice(excerpt(recording.read(), self.start, self.duration), None, None, self.stride)


@dataclass(frozen=True)
class Step:
    frame: Frame
    images: tuple[Array, Array]
    result: Result
    seconds: float  # from decoded images and boxes to full-size depth, flow, masks and tracks


@dataclass
class Playback:
    """Iterate over it once. A frame whose images cannot be read is skipped, and its cause kept in `faults`."""

    recording: Recording
    session: Session
    selection: Selection = field(default_factory=Selection)
    faults: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[Step]:
        session, stepped = self.session, False
        warned: set[str] = set()
        for frame, decoding in self._decoded_ahead(
            excerpt(self.recording.read(), self.selection.start, self.selection.duration)
        ):
            try:
                images = decoding and decoding.result()
            except InputError as error:
                self.faults.append(f"frame {frame.index}: {error}")
                images = None
            if not images:
                if frame.detections is not None and session.pipeline and stepped:
                    session.pipeline.add_detections(frame.stamp_ns, frame.detections)
                continue
            try:
                frame = frame.loaded(images)  # here, where a detector cannot slow the timed step
                pipeline = session.configure(frame.calibrations, *images)
                if not stepped:
                    pipeline.recalibrate(pipeline.camera)
                started = time.perf_counter()
                result = session.step(
                    frame.calibrations, *images, frame.stamp_ns, frame.detections, frame.world_from_camera
                )
            except InputError as error:
                if not stepped:
                    raise
                self.faults.append(f"frame {frame.index}: {error}")
                continue
            _ = result.objects, result.depth, result.scene_flow, result.instances
            seconds, stepped = time.perf_counter() - started, True
            for warning in result.warnings:
                if warning not in warned and len(warned) < _MOST_KINDS_OF_WARNING:
                    warned.add(warning)
                    log.warning("Frame %d: %s", frame.index, warning)
            yield Step(frame, images, result, seconds)
        for loss in self.recording.losses:
            log.warning("%s: %s", self.recording.name, loss)
        if not stepped:
            raise InputError(
                self.faults[0] if self.faults else f"{self.recording.name} has no frame in the chosen time"
            )

    def _decoded_ahead(self, frames: Iterable[Frame]) -> Iterator[tuple[Frame, "Future[tuple[Array, Array]] | None"]]:
        queue: deque[tuple[Frame, Future[tuple[Array, Array]] | None]] = deque()
        with ThreadPoolExecutor(1) as pool:
            for count, frame in enumerate(frames):
                queue.append((frame, None if count % self.selection.stride else pool.submit(frame.decode)))
                if len(queue) > _AHEAD:
                    yield queue.popleft()
            yield from queue


def provenance(session: Session) -> dict[str, Any]:
    """What every result records of how it was made."""
    return {
        "format": 1,
        "flowwalk": __version__,
        "models": session.models.digest,
        "backend": f"{session.backend.name} ({session.backend.description})",
        "quality": session.quality,
        "settings": vars(session.settings),
    }
