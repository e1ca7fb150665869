"""CSV files as scripts and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from ..errors import InputError
from ..files import atomic

_Parsed = TypeVar("_Parsed")
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_LINES_BEFORE_HEADER = 20


class Row(dict[str, str]):
    """One line's cells by column name."""

    def number(self, name: str) -> float:
        text = self.get(name, "").replace("\N{MINUS SIGN}", "-")
        if re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+\.\d*", text):
            text = text.replace(",", "")
        elif re.fullmatch(r"-?[1-9]\d{0,2}(\.\d{3})+,\d*", text):
            text = text.replace(".", "")
        elif re.fullmatch(r"-?[1-9],\d{3}", text) and not any(
            re.fullmatch(r"-?(0|\d{2,}),\d+", cell) for cell in self.values()
        ):
            raise ValueError(
                f"{name} is {text}, which may be a thousand or a fraction: save numbers without separators"
            )
        try:
            return float(text.replace(",", ".").removesuffix("%")) / (100 if text.endswith("%") else 1)
        except ValueError:
            raise ValueError(f"{name} is {text[:40]!r}, which is not a number") from None

    def text(self, name: str) -> str:
        cell = self.get(name, "")
        return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def read_table(path: Path, required: Sequence[str], parse: Callable[[Row], _Parsed]) -> list[_Parsed]:
    """`parse` may raise ValueError, which is then reported with its line."""
    try:
        lines = io.StringIO(path.read_text(encoding="utf-8-sig")).readlines()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from None
    start, delimiter, names = _find_header(path, lines, required)
    reader, parsed = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True), []
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if not any(cells) or cells[0].startswith("# ") or list(map(_name, cells)) == names:
                continue
            if any(cells[len(names) :]):
                raise ValueError("it has more cells than the header")
            parsed.append(parse(Row(zip(names, cells, strict=False))))
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}, line {start + reader.line_num}: {error}") from None
    return parsed


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[str | float | None]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe, which `Row.text` takes off."""
    with atomic(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(
            [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row] for row in rows
        )


def _name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip().strip('"# ').lower())


def _find_header(path: Path, lines: list[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:_LINES_BEFORE_HEADER], 1):
        for delimiter in ",;\t|":
            names = [_name(cell) for cell in line.split(delimiter)]
            if set(required) <= set(names):
                if twice := [name for name in names if name and names.count(name) > 1]:
                    raise InputError(f"{path} has the column {twice[0]} twice")
                return number, delimiter, names
    raise InputError(f"{path} has no header with the columns {','.join(required)}")
