"""KITTI's calibration text, in the forms of its raw, odometry, tracking and benchmark sets."""

from pathlib import Path

from ..errors import InputError
from ..perception.rig.calibration import Calibration

Rows = dict[str, tuple[float, ...]]


def read_rows(path: Path) -> Rows:
    """Each line's numbers by its name. Lines without a name are P0, P1 and so on."""
    rows: Rows = {}
    lines = [line.replace(":", " ").split() for line in read_lines(path)]
    for position, words in enumerate(words for words in lines if words and not words[0].startswith("#")):
        name = words.pop(0) if words[0][0].isalpha() else f"P{position}"
        if name == "calib_time":
            continue
        try:
            rows[name] = tuple(float(word) for word in words)
        except ValueError as error:
            raise InputError(f"{path}: row {name}: {error}") from None
    return rows


def read_lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8-sig", errors="replace").splitlines()


def read_calibrations(path: Path, left: int, width: int, height: int) -> tuple[Calibration, Calibration]:
    """Cameras `left` and `left + 1`. The size is the images', for files that state none."""
    rows = read_rows(path)

    def size(name: str) -> tuple[int, int] | None:
        row = rows.get(name)
        if row is not None and (len(row) != 2 or not all(side.is_integer() for side in row)):
            raise InputError(f"{path}: row {name} must be a width and a height")
        return (int(row[0]), int(row[1])) if row else None

    def camera(number: int) -> Calibration:
        projection = rows.get(f"P_rect_0{number}") or rows.get(f"P{number}") or ()
        if len(projection) != 12:
            raise InputError(f"{path}: camera {number} needs a row P{number} of 12 numbers, not {len(projection)}")
        matrix, distortion, rotation = (rows.get(f"{name}_0{number}", ()) for name in ("K", "D", "R_rect"))
        rectified, raw = size(f"S_rect_0{number}") or (width, height), size(f"S_0{number}")
        return Calibration(*rectified, projection, matrix, distortion, rotation, raw_size=raw)

    return camera(left), camera(left + 1)
