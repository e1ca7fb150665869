"""Examples on disk: a folder of arrays each, mapped into memory so that a crop reads only its own rows."""

from pathlib import Path

import numpy as np

from flowwalk_ros.arrays import Array
from flowwalk_ros.files import atomic

IMAGES = ("left", "right", "previous", "previous_right")


def save_example(folder: Path, **arrays: Array) -> None:
    with atomic(folder) as draft:
        draft.mkdir()
        for name, values in arrays.items():
            dense = values.ndim > 1 and values.size > 10_000 and values.dtype.kind == "f"
            np.save(draft / name, values.astype(np.float16) if dense else values)


def load_example(folder: Path) -> dict[str, Array]:
    return {path.stem: np.load(path, mmap_mode="r") for path in folder.iterdir()}
