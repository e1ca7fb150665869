"""Replay: a recording in, a folder of results out."""

import json
import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Array
from ..files import atomic, remove, write_json
from ..perception.result import ObjectState
from .playback import Playback, Step, provenance

RESULTS = ("objects.jsonl", "timing.json", "video.mp4", "depth", "bag")


@dataclass(frozen=True)
class Extras:
    video: bool = False
    depth: bool = False
    bag: bool = False


def replay(
    playback: Playback, out: Path, extras: Extras, watch: Callable[[Playback], Iterable[Step]] = iter
) -> dict[str, Any]:
    """Returns what `timing.json` holds. Nothing has its final name until the last frame is done.

    `watch` passes the steps through, to show progress or to score them.
    """
    times = []
    with ExitStack() as stack:
        lines = stack.enter_context(stack.enter_context(atomic(out / "objects.jsonl")).open("w", encoding="utf-8"))
        writers: list[Callable[[Step], None]] = [
            lambda step: print(json.dumps(_record(step), allow_nan=False), file=lines)
        ]
        if extras.video:
            from ..drawing.video import video_writer

            add = stack.enter_context(video_writer(out / "video.mp4"))
            writers.append(lambda step: add(step.result))
        if extras.depth:
            folder = stack.enter_context(atomic(out / "depth"))
            folder.mkdir()
            writers.append(lambda step: np.save(folder / f"{step.frame.index:06}.npy", step.result.depth))
        if extras.bag:
            from .bag_output import result_writer

            writers.append(stack.enter_context(result_writer(out / "bag")))
        for step in watch(playback):
            times.append(1000 * step.seconds)
            for write in writers:
                write(step)
        for name, wanted in (
            ("timing.json", False),
            ("video.mp4", extras.video),
            ("depth", extras.depth),
            ("bag", extras.bag),
        ):
            if not wanted:
                remove(out / name)  # an earlier run's, which would pass for this one's
    timing = provenance(playback.session) | {
        "frames": len(times),
        "median_ms": float(np.median(times)),
        "p99_ms": float(np.percentile(times, 99)),
        "selection": vars(playback.selection),
        "losses": playback.recording.losses + playback.faults,
    }
    write_json(out / "timing.json", timing)
    return timing


def _record(step: Step) -> dict[str, Any]:
    ego = step.result.ego_motion
    return {
        "frame": step.frame.index,
        "stamp_ns": step.frame.stamp_ns,
        "objects": [_object(found) for found in step.result.objects],
        "ego_motion": ego and {"source": ego.source, "previous_from_current": _numbers(ego.previous_from_current[:3])},
        "warnings": step.result.warnings,
        "format": 1,
    }


def _object(found: ObjectState) -> dict[str, Any]:
    return {
        "id": found.id,
        "class": found.label,
        "box": [round(edge, 2) for edge in found.box],
        "position": _numbers(found.position),
        "velocity": _numbers(found.velocity),
        "velocity_covariance": _numbers(found.velocity_covariance),
        "moving": found.moving,
        "score": found.score if math.isfinite(found.score) else None,
        "age": round(found.age, 4),
        "position_covariance": _numbers(found.position_covariance),
        "size": found.cuboid and _numbers(found.cuboid.size),
        "heading": found.cuboid and _numbers(found.cuboid.orientation[:, 0]),
        **{
            name: round(value, 4) if math.isfinite(value := getattr(found, name)) else None
            for name in ("yaw_rate", "time_to_collision")
        },
    }


def _numbers(values: Array | None) -> list[float] | None:
    return None if values is None else values.round(6).ravel().tolist()
