"""Boxes in a CSV file, as scripts and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path

from ..errors import InputError
from ..files import atomic
from ..perception.detections import UNKNOWN, Detection

COLUMNS = ("frame", "x_min", "y_min", "x_max", "y_max", "score", "class")
_REQUIRED = COLUMNS[:5]


def read_detections(path: Path) -> dict[int, list[Detection]]:
    """Each frame's boxes. A row with a frame but no box says that the detector ran and found nothing."""
    try:
        lines = io.StringIO(path.read_text(encoding="utf-8-sig")).readlines()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from None
    start, delimiter, names = _find_header(path, lines)
    found: dict[int, list[Detection]] = {}
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if not any(cells) or cells[0].startswith("#") or list(map(_name, cells)) == names:
                continue
            if any(cells[len(names) :]):
                raise ValueError("it has more cells than the header")
            frame, detection = _parse(dict(zip(names, cells, strict=False)))
            found.setdefault(frame, []).extend([detection] if detection else [])
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}, line {start + 1 + reader.line_num}: {error}") from None
    return found


def write_detections(path: Path, frames: Iterable[tuple[int, list[Detection]]]) -> None:
    with atomic(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        for frame, detections in frames:
            rows = [(*(f"{edge:.1f}" for edge in found.box), f"{found.score:.3f}", _as_text(found.label)) for found in detections]
            writer.writerows((frame, *row) for row in rows or [("",) * 6])


def _as_text(label: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a label as a formula."""
    return "'" + label if label.startswith(tuple("=+-@'\t\r")) else label


def _name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip().lower())


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:20]):
        for delimiter in ",;\t|":
            names = [_name(cell.strip().strip('"')) for cell in line.split(delimiter)]
            if set(_REQUIRED) <= set(names):
                if twice := [name for name in COLUMNS if names.count(name) > 1]:
                    raise InputError(f"{path} has the column {twice[0]} twice")
                return number, delimiter, names
    raise InputError(f"{path} lacks the header {','.join(COLUMNS)}")


def _parse(row: dict[str, str]) -> tuple[int, Detection | None]:
    def number(name: str) -> float:
        text = row.get(name, "")
        if re.fullmatch(r"-?[1-9]\d?,\d{3}", text) and name != "score" and any("." in row.get(key, "") for key in COLUMNS[:6]):
            text = text.replace(",", "")  # 1,107 beside 296.5 is a thousand and more
        try:
            return float(text.replace(",", "" if "." in text.partition(",")[2] else ".").removesuffix("%")) / (100 if "%" in text else 1)
        except ValueError:
            raise ValueError(f"{name} is {text[:40]!r}, which is not a number") from None

    frame = number("frame")
    if not (frame.is_integer() and frame >= 0):
        raise ValueError(f"frame is {row['frame']!r}, which is not a whole number from 0")
    if not any(row.get(name) for name in _REQUIRED[1:]):
        return int(frame), None
    box = number("x_min"), number("y_min"), number("x_max"), number("y_max")
    label = row.get("class", "").removeprefix("'") or UNKNOWN
    return int(frame), Detection(box, number("score") if row.get("score") else 1.0, label)
