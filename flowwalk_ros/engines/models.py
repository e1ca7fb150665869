"""A folder of exported models, and the facts that the networks and the pipeline share."""

import hashlib
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..errors import InputError

FORMAT = 2  # folders of format 1 have no ranges, and their stereo networks give no spread
MANIFEST = "models.json"
RANGES = "ranges.json"  # for 8-bit convolutions
SHIPPED = Path(__file__).parents[1] / "models"
SHIPPED_FOLDERS = {"default": SHIPPED, "procedural": SHIPPED / "procedural"}

SIZE_STEP = 64  # the networks take sides that are multiples of this
MAX_DISPARITY = 192  # pixels, at the networks' size
CROP_SIDE = 32  # cells across a box's crop
CROP_MARGIN = 0.1  # of a box's size, added on each side
BOX_BATCH = 12  # boxes in one run of the object network, as it is exported

# By the name of a convolution's weights: the lowest, highest and mean value of each channel that goes into it.
Ranges = Mapping[str, Sequence[Sequence[float]]]


@dataclass(frozen=True)
class Quality:
    pixels: int  # the most that the networks see; larger images are reduced
    magnification: float  # the most by which smaller ones are enlarged
    stereo_passes: int
    fine_walk: bool
    mask_frames: int  # for which a settled track's mask may serve, before the object network looks at it again


QUALITIES = {"fast": Quality(320_000, 1.0, 1, False, 3), "accurate": Quality(960_000, 1.2, 2, True, 1)}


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
    ranges: Ranges = field(default_factory=dict, repr=False)

    def with_boxes(self, count: int) -> "Graph":
        """The same for another batch of boxes, if it takes boxes."""
        return replace(self, shapes=self.shapes | ({"boxes": (1, count, 4)} if "boxes" in self.shapes else {}))


class Models:
    """A folder written by `flowwalk export`; or the name of one in the package, where no such folder is at hand."""

    def __init__(self, folder: str | Path = ""):
        self.folder = Path(folder).expanduser() if folder else SHIPPED
        if not (self.folder / MANIFEST).is_file():
            self.folder = SHIPPED_FOLDERS.get(str(folder), self.folder)
        path = self.folder / MANIFEST
        if not path.is_file():
            names = " or ".join(SHIPPED_FOLDERS)
            raise InputError(f"{self.folder} has no {MANIFEST}: give {names}, or a folder from `flowwalk export`")
        try:
            manifest = json.loads(path.read_bytes())
            if manifest["format"] not in range(1, FORMAT + 1):
                raise InputError(f"{path} has format {manifest['format']}, which needs a newer flowwalk")
            self._files = {
                name: (entry["sha256"], dict(entry["inputs"]), tuple(entry["outputs"]))
                for name, entry in manifest["files"].items()
            }
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged: {error!r}") from None
        digests = {name: entry[0] for name, entry in self._files.items()}
        for name, expected in (digests | ({RANGES: manifest["ranges"]} if "ranges" in manifest else {})).items():
            if not (self.folder / name).is_file() or digest(self.folder / name) != expected:
                raise InputError(f"{self.folder / name} is missing or damaged: export the models again")
        self.digest = digest(path)[:16]
        self._ranges: Ranges = json.loads((self.folder / RANGES).read_bytes()) if "ranges" in manifest else {}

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
        return Graph(self.folder / name, expected, shapes, outputs, self._ranges)
