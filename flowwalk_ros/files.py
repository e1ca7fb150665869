"""Writing results so that a killed run leaves nothing that looks complete."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import InputError


def cache_folder() -> Path:
    """Where engines and training data are kept between runs."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "flowwalk")


@contextmanager
def atomic(path: Path, keep: bool = False) -> Iterator[Path]:
    """Yield a hidden name beside `path`, for a file or folder that becomes `path` on success.

    With `keep`, a folder that is there by then stays, and the new one is dropped.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield draft
        if draft.is_dir() and not keep:
            remove(path)
        try:
            draft.replace(path)
        except OSError:
            if not (keep and path.is_dir()):
                raise
    finally:
        remove(draft)


def write_json(path: Path, content: Any) -> None:
    with atomic(path) as draft:
        draft.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n", encoding="utf-8")


def natural_order(path: Path) -> str:
    """A sort key by which frame_9 comes before frame_10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(24), path.name)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def refuse_existing(folder: Path, names: tuple[str, ...], overwrite: bool) -> None:
    """Stop before any work if an earlier result would be replaced without being asked to."""
    taken = [name for name in names if (folder / name).exists()]
    if taken and not overwrite:
        raise InputError(f"{folder} already holds {taken[0]}: choose another --out, or pass --overwrite")
