"""Reads Wavefront OBJ files."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from ..arrays import Array
from ..errors import InputError


@dataclass(frozen=True)
class Wavefront:
    vertices: Array  # (V, 3)
    places: Array  # (T, 2): in a picture, from its top left corner
    normals: Array  # (N, 3)
    # For each group and material, (F, 3, 3): each corner's index into those three, or -1.
    triangles: dict[tuple[str, str], Array]
    pictures: dict[str, PurePosixPath]  # of each material that has one, as the file names it


def read_wavefront(path: Path) -> Wavefront:
    rows: dict[str, list[list[str]]] = {"v": [], "vt": [], "vn": []}
    triangles: dict[tuple[str, str], list[list[list[int]]]] = defaultdict(list)
    names = {"g": "", "usemtl": ""}
    pictures: dict[str, PurePosixPath] = {}
    try:
        for kind, *words in _statements(path):
            if kind in rows:
                rows[kind].append(words[: 2 if kind == "vt" else 3])
            elif kind in names:
                names[kind] = " ".join(words)
            elif kind == "mtllib":
                pictures |= _pictures(path.parent / " ".join(words))
            elif kind == "f":
                counts = [len(values) for values in rows.values()]
                corners = [list(map(_index, f"{word}//".split("/"), counts)) for word in words]
                fan = [[corners[0], *corners[n : n + 2]] for n in range(1, len(corners) - 1)]
                triangles[names["g"], names["usemtl"]] += fan
        vertices, places, normals = (
            np.array(rows[kind], float).reshape(len(rows[kind]), width)
            for kind, width in (("v", 3), ("vt", 2), ("vn", 3))
        )
    except ValueError as error:
        raise InputError(f"{path} is not an OBJ mesh: {error}") from None
    found = {name: np.array(faces) for name, faces in triangles.items() if faces}
    if not found:
        raise InputError(f"{path} has no faces")
    return Wavefront(vertices, places * (1, -1) + (0, 1), normals, found, pictures)


def _index(word: str, count: int) -> int:
    """The file counts from 1, or backwards from the latest entry."""
    if not word:
        return -1
    if not 0 < abs(int(word)) <= count:
        raise ValueError(f"a face names entry {word} of {count}")
    return int(word) - 1 if int(word) > 0 else count + int(word)


def _pictures(path: Path) -> dict[str, PurePosixPath]:
    found, material = {}, ""
    for kind, *words in _statements(path) if path.is_file() else ():
        if kind == "newmtl":
            material = " ".join(words)
        elif kind == "map_Kd" and words:
            found[material] = PurePosixPath(words[-1].replace("\\", "/"))
    return found


def _statements(path: Path) -> list[list[str]]:
    return [words for line in path.read_text("utf-8", "replace").splitlines() if (words := line.split())]
