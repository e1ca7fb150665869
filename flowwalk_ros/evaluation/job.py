"""One evaluation: any kind of data in, `metrics.json` and `report.html` out."""

import hashlib
import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

from .. import __version__
from ..engines.models import Models
from ..errors import InputError
from ..files import refuse_existing, remove, write_json
from ..offline.playback import Playback, Selection, provenance
from ..offline.predict import box_source
from ..perception.session import Session
from ..perception.settings import Settings
from ..recordings.kitti_benchmark import benchmark_scenes
from ..recordings.opening import Source
from .comparison import read_metrics
from .kitti_scenes import score_benchmark
from .other_sets import davis_sequences, score_davis, score_stereo, stereo_pairs
from .recordings import RecordingScorer
from .report import write_report
from .scorecard import Scores

log = logging.getLogger(__name__)
_Item = TypeVar("_Item")
RESULTS = ("metrics.json", "report.html")


class Watcher(Protocol):
    def __call__(self, items: Iterable[_Item], total: int, /) -> Iterable[_Item]: ...


@dataclass(frozen=True)
class Job:
    source: Source
    out: Path
    settings: Settings
    selection: Selection = field(default_factory=Selection)
    flow_method: str = "scene"
    label_boxes_every: int = 1  # where a recording has labels and no other boxes; 0 gives it none
    overwrite: bool = False

    def fingerprint(self) -> str:
        """Changes with anything that the result depends on. Files count by name, size and time."""
        roots = [
            path
            for path in (
                self.source.path,
                self.source.detections,
                self.source.detector and Path(self.source.detector),
                self.settings.mask_image and Path(self.settings.mask_image),
            )
            if path
        ]
        files = sorted(file for root in roots for file in _files(root, self.out))
        state = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        facts = (
            __version__,
            Models(self.settings.models).digest,
            self.source,
            self.settings,
            self.selection,
            self.flow_method,
            self.label_boxes_every,
        )
        return hashlib.sha256(repr((facts, state)).encode()).hexdigest()[:16]


def evaluate(job: Job, watch: Watcher = lambda items, _: items, reuse: bool = False) -> dict[str, Any]:
    """Returns the content of `metrics.json`, which is written last.

    A finished, unchanged job is not run again, unless it is to be overwritten and `reuse` is not set.
    """
    fingerprint = job.fingerprint()
    if (reuse or not job.overwrite) and (
        all((job.out / name).exists() for name in RESULTS)
        and (earlier := read_metrics(job.out)).get("fingerprint") == fingerprint
    ):
        log.info("%s is already evaluated, and has not changed", job.source.path)
        return earlier
    refuse_existing(job.out, RESULTS[:1], job.overwrite)
    session = Session(job.settings, "nonparametric" if job.flow_method == "nonparametric" else None)
    scores, problems, faults = _score(job, session, watch)
    if not scores.ours.sums:
        raise InputError(f"{job.source.path} holds no truth to score against")
    summary = provenance(session) | {
        "name": job.source.name,
        "metrics": scores.ours.means() | scores.extra,
        "baseline": scores.baseline.means(),
        "problems": problems + faults,
        "skipped_frames": len(faults),
        "fingerprint": fingerprint,
        "sums": {"metrics": dict(scores.ours.sums), "baseline": dict(scores.baseline.sums)},
    }
    remove(job.out / "metrics.json")
    write_report(job.out / "report.html", summary, scores.tracks, scores.worst)
    write_json(job.out / "metrics.json", summary)
    return summary


def _score(job: Job, session: Session, watch: Watcher) -> tuple[Scores, list[str], list[str]]:
    path = job.source.path
    if scenes := benchmark_scenes(path):
        detections = box_source(job.source.detections, job.source.detector, job.settings)
        return score_benchmark(session, watch(scenes, len(scenes)), detections, job.flow_method), [], []
    if sequences := davis_sequences(path):
        return score_davis(session, watch(sequences, len(sequences))), [], []
    if pairs := stereo_pairs(path):
        return score_stereo(session, watch(pairs, len(pairs))), [], []
    recording = job.source.open(job.settings, truth=True, label_boxes_every=job.label_boxes_every)
    playback = Playback(recording, session, job.selection)
    return RecordingScorer(playback).score(watch(playback, recording.count)), recording.losses, playback.faults


def _files(root: Path, out: Path) -> list[Path]:
    """Follows links, as KITTI folders often hold them, but to a bounded depth."""
    found = [root, *(path for depth in range(1, 5) for path in root.glob("/".join("*" * depth)))]
    return [path for path in found if path.is_file() and not path.absolute().is_relative_to(out.absolute())]
