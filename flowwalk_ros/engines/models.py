"""A folder of exported models, and the facts that the networks and the pipeline share."""

import hashlib
import json
import math
import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError

FORMAT = 1
MANIFEST = "models.json"
SHIPPED = Path(__file__).parents[1] / "models"

SIZE_STEP = 64  # the networks take sides that are multiples of this
MAX_DISPARITY = 192  # pixels, at the networks' size
CROP_SIDE = 32  # cells across a box's crop
CROP_MARGIN = 0.1  # of a box's size, added on each side
BOX_BATCH = 12  # boxes in one run of the object network


@dataclass(frozen=True)
class Quality:
    pixels: int  # the most that the networks see; larger images are reduced
    magnification: float  # the most by which smaller ones are enlarged
    stereo_passes: int
    fine_walk: bool


QUALITIES = {"fast": Quality(320_000, 1.0, 1, False), "accurate": Quality(960_000, 1.2, 2, True)}


def working_size(width: int, height: int, quality: str) -> tuple[int, int]:
    """The size at which the networks see an image."""
    limits = QUALITIES[quality]
    scale = min(limits.magnification, math.sqrt(limits.pixels / (width * height)))
    across, down = (max(round(side * scale / SIZE_STEP), 1) * SIZE_STEP for side in (width, height))
    return across, down


def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@dataclass(frozen=True)
class Graph:
    """One ONNX file, with the input shapes at which it is to run."""

    path: Path
    digest: str
    shapes: dict[str, tuple[int, ...]]
    outputs: tuple[str, ...]


class Models:
    """A folder written by `flowwalk export`; by default, the one in the package."""

    def __init__(self, folder: str | Path = ""):
        self.folder = Path(folder).expanduser() if folder else SHIPPED
        path = self.folder / MANIFEST
        if not path.is_file():
            raise InputError(f"{self.folder} has no {MANIFEST}: give a folder written by `flowwalk export`")
        try:
            manifest = json.loads(path.read_bytes())
            if manifest["format"] != FORMAT:
                raise InputError(f"{path} has format {manifest['format']}, which needs a newer flowwalk")
            self._files = {
                name: (entry["sha256"], dict(entry["inputs"]), tuple(entry["outputs"]))
                for name, entry in manifest["files"].items()
            }
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged: {error!r}") from None
        for name, (expected, _, _) in self._files.items():
            if not (self.folder / name).is_file() or digest(self.folder / name) != expected:
                raise InputError(f"{self.folder / name} is missing or damaged: export the models again")
        self.digest = digest(path)[:16]

    def graphs(self, quality: str, size: tuple[int, int], walk: str | None = None) -> dict[str, Graph]:
        """The four networks at a working `size`. `walk` may name another kind of walk than the quality's."""
        files = {"encoder": "encoder", "stereo": f"stereo_{quality}", "walk": f"walk_{walk or quality}"}
        return {
            network: self._graph(f"{name}.onnx", size) for network, name in (files | {"objects": "objects"}).items()
        }

    def _graph(self, name: str, size: tuple[int, int]) -> Graph:
        if name not in self._files:
            raise InputError(f"{self.folder / MANIFEST} does not list {name}")
        expected, inputs, outputs = self._files[name]

        def length(side: int | str) -> int:
            # The manifest calls the width at stride 4 "width4".
            named = re.fullmatch(r"(width|height)(\d+)", str(side))
            return size[named[1] == "height"] // int(named[2]) if named else int(side)

        shapes = {tensor: tuple(map(length, sides)) for tensor, sides in inputs.items()}
        return Graph(self.folder / name, expected, shapes, outputs)
