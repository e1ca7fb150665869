"""Carries a mask or keypoints through a folder of frames."""

import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from ..arrays import Array
from ..errors import InputError
from ..files import natural_order
from ..perception.rig.images import read_image
from ..perception.session import Session
from ..recordings.kitti import IMAGE_SUFFIXES
from ..recordings.tables import read_table, write_table
from .labelling import KeypointFollower, MaskFollower, Propagator


def frame_files(folder: Path) -> list[Path]:
    files = [
        file for file in folder.iterdir() if file.suffix.lower() in IMAGE_SUFFIXES and not file.name.startswith(".")
    ]
    if not files:
        raise InputError(f"{folder} holds no PNG or JPEG frames")
    if len({file.stem for file in files}) < len(files):
        raise InputError(f"{folder} holds frames that differ only in their suffix")
    return sorted(files, key=natural_order)


class MaskFile:
    """A PNG with one value or colour for each object. New masks are saved in the same form."""

    def __init__(self, path: Path):
        try:
            with Image.open(path) as image:
                self._palette = image.getpalette() if image.mode == "P" else None
                pixels = np.array(image.convert("RGB") if len(image.getbands()) > 1 else image)
        except (OSError, Image.DecompressionBombError) as error:
            raise InputError(f"{path} is not a readable mask: {error}") from None
        self._colour = pixels.ndim == 3 and bool(np.ptp(pixels, axis=2).any())
        plain = pixels if pixels.ndim == 2 else pixels[..., 0]
        self.values: Array = pixels @ np.array([1, 1 << 8, 1 << 16], np.uint32) if self._colour else plain * np.uint8(1)

    def save(self, values: Array, path: Path) -> None:
        image = Image.fromarray(values[..., None].view(np.uint8)[..., :3] if self._colour else values)
        if self._palette:
            image.putpalette(self._palette)
        image.save(path, "PNG")


def follow_mask(session: Session, frames: Iterable[Path], mask: Array) -> Iterator[tuple[Path, Array]]:
    follower = None
    for path in frames:
        image = read_image(path)
        if follower:
            yield path, follower.follow(image)
            continue
        if image.shape[:2] != mask.shape:
            raise InputError(
                f"the mask is {mask.shape[1]}x{mask.shape[0]}, but {path} is {image.shape[1]}x{image.shape[0]}"
            )
        follower = MaskFollower(Propagator(session, image, MaskFollower.STRIDE), mask)
        yield path, mask


def propagate(
    session: Session, folder: Path, first: Path, out: Path, watch: Callable[[list[Path]], Iterable[Path]] = iter
) -> int:
    """Writes a PNG or CSV for each frame, named after it. Returns their number."""
    frames = frame_files(folder)
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=out) as name:
        draft = Path(name)
        if first.suffix.lower() == ".csv":
            _keypoints(session, watch(frames), first, draft)
        else:
            mask = MaskFile(first)
            for path, values in follow_mask(session, watch(frames), mask.values):
                mask.save(values, draft / f"{path.stem}.png")
        for file in list(draft.iterdir()):
            file.replace(out / file.name)
    return len(frames)


def _keypoints(session: Session, frames: Iterable[Path], first: Path, out: Path) -> None:
    rows = read_table(first, ("id", "x", "y"), lambda row: (row.text("id"), row.number("x"), row.number("y")))
    if not rows:
        raise InputError(f"{first} holds no keypoints")
    points, follower = np.array([row[1:] for row in rows]), None
    for path in frames:
        image = read_image(path)
        if follower:
            points = follower.follow(image)
        else:
            size = image.shape[1], image.shape[0]
            if outside := [name for name, x, y in rows if not (-0.5 <= x <= size[0] and -0.5 <= y <= size[1])]:
                raise InputError(f"{first}: keypoint {outside[0]} lies outside the {size[0]}x{size[1]} frame")
            follower = KeypointFollower(Propagator(session, image, KeypointFollower.STRIDE), points, size)
        cells = [[round(value, 2) if math.isfinite(value) else None for value in point] for point in points.tolist()]
        write_table(
            out / f"{path.stem}.csv", ("id", "x", "y"), [(row[0], *pair) for row, pair in zip(rows, cells, strict=True)]
        )
