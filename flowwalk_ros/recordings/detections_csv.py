"""A detector's boxes in a CSV file."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from ..perception.detections import UNKNOWN, Detection
from .tables import Row, read_table, write_table

COLUMNS = ("frame", "x_min", "y_min", "x_max", "y_max", "score", "class")


def read_detections(path: Path) -> dict[int, list[Detection]]:
    """Each frame's boxes. A row with a frame but no box says that the detector ran and found nothing."""
    found: dict[int, list[Detection]] = {}
    for frame, detection in read_table(path, COLUMNS[:5], _parse):
        found.setdefault(frame, []).extend([detection] if detection else [])
    return found


def write_detections(path: Path, frames: Iterable[tuple[int, list[Detection]]]) -> None:
    def rows() -> Iterator[tuple[str | float | None, ...]]:
        for frame, detections in frames:
            for found in detections:
                yield frame, *(round(edge, 1) for edge in found.box), round(found.score, 3), found.label
            if not detections:
                yield frame, *[None] * 6

    write_table(path, COLUMNS, rows())


def _parse(row: Row) -> tuple[int, Detection | None]:
    frame = row.number("frame")
    if not (frame.is_integer() and frame >= 0):
        raise ValueError(f"frame is {row['frame'][:40]!r}, which is not a whole number from 0")
    if not any(row.get(name) for name in COLUMNS[1:5]):
        return int(frame), None
    box = row.number("x_min"), row.number("y_min"), row.number("x_max"), row.number("y_max")
    return int(frame), Detection(box, row.number("score") if row.get("score") else 1.0, row.text("class") or UNKNOWN)
