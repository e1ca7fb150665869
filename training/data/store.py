"""Examples on disk: a folder of arrays each, mapped into memory so that a crop reads only its own rows."""

from collections.abc import Container
from pathlib import Path

import numpy as np

from flowwalk_ros.arrays import Array
from flowwalk_ros.files import atomic

IMAGES = ("left", "right", "previous", "previous_right")


def save_example(folder: Path, **arrays: Array) -> None:
    """An example's name decides its content, so if another process is first, that one's stays."""
    with atomic(folder, keep=True) as draft:
        draft.mkdir()
        for name, values in arrays.items():
            dense = values.ndim > 1 and values.size > 10_000 and values.dtype.kind == "f"
            np.save(draft / name, values.astype(np.float16) if dense else values)


def load_example(folder: Path, only: Container[str] | None = None) -> dict[str, Array]:
    paths = (path for path in folder.iterdir() if only is None or path.stem in only)
    return {path.stem: np.load(str(path), mmap_mode="r") for path in paths}  # NumPy resolves a Path, which is slow
