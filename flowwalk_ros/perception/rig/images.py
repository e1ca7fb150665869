"""Camera images as the pipeline takes them: 8-bit brightness."""

from pathlib import Path

import cv2
import numpy as np

from ...arrays import Array
from ...errors import InputError


def eight_bit(image: Array) -> Array:
    """`image` as uint8. Sensors fill 8, 10, 12, 14 or 16 bits of a uint16, so the range in use is kept."""
    if not isinstance(image, np.ndarray) or image.ndim < 2 or image.shape[2:] not in ((), (3,)):
        raise InputError(f"an image must be grey (H, W) or RGB (H, W, 3), not of shape {np.shape(image)}")
    if image.dtype == np.uint8:
        return image
    if image.dtype != np.uint16:
        raise InputError(f"an image must be uint8 or uint16, not {image.dtype}")
    bits = max(int(image.max(initial=0)).bit_length(), 8)
    return (image >> (bits + bits % 2 - 8)).astype(np.uint8)


def grey(image: Array) -> Array:
    image = eight_bit(image)
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image


def resized(image: Array, size: tuple[int, int]) -> Array:
    """Resample to `size` (width, height), averaging first where a plain resize would skip pixels."""
    while image.shape[1] >= 2 * size[0] and image.shape[0] >= 2 * size[1]:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_AREA)
    return cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)


def is_blank(image: Array) -> bool:
    """A covered or blown-out camera: nothing is left once noise is averaged away."""
    thumbnail = cv2.blur(cv2.resize(image, (192, 96)).astype(np.float32), (4, 4))
    return bool(np.abs(thumbnail - cv2.blur(thumbnail, (12, 12))).mean() < 0.35)


def decode_image(data: bytes | Array, name: str) -> Array:
    """A PNG or JPEG as grey or RGB, in its own bit depth."""
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR | cv2.IMREAD_IGNORE_ORIENTATION
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        image = None
    if image is None:
        raise InputError(f"{name} is not a readable image")
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if image.ndim == 3 else image


def read_image(path: Path) -> Array:
    return decode_image(path.read_bytes(), str(path))
