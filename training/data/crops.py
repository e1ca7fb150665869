"""Random crops of stored examples, with changes of geometry and light."""

from functools import cache

import cv2
import numpy as np

from flowwalk_ros.arrays import Array
from flowwalk_ros.engines.models import MAX_DISPARITY

Example = dict[str, Array]
MATCHED = ("left", "right", "previous", "disparity", "backward")  # what `match_crop` reads
# One cell of the coarsest scale, in any direction, so that cells stay cells at every scale.
_HOME_SHIFTS = 32 * np.array([(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y])
_ROW_ERRORS = (0.2, 0.2, 0.2, 0.2, 0.6)  # pixels between the eyes' rows: most rigs are rectified well, and some are not


def match_crop(example: Example, size: tuple[int, int], rng: np.random.Generator) -> Example:
    """`left`, `right` and `other`, with `disparity` at stride 2 and `flow` at stride 4, both in pixels."""
    source, target, flow = example["left"], example.get("previous"), example.get("backward")
    window = random_window(source.shape, size, rng)
    stretch = float(window[0, 0])
    disparity = _labels(example["disparity"], window, size, 2)[0] / stretch

    # Sliding the right crop changes every disparity, so that no row gets a habit of one.
    right_window, slide = window.copy(), 0.0
    if rng.uniform() < 0.35 and np.isfinite(disparity).any():
        slide = rng.uniform(-max(np.nanmin(disparity), 0), 70 * rng.uniform())
    right_window[:, 2] += slide * stretch, rng.normal(0, rng.choice(_ROW_ERRORS))
    disparity += slide
    too_near = disparity > MAX_DISPARITY
    disparity[~(disparity < MAX_DISPARITY - 8)] = np.nan

    if target is None or flow is None:
        target, flow = source, np.broadcast_to(np.float16(0), (*source.shape, 2))
    at_source, places = _labels(flow, window, size, 4)
    other_window = _jolted(window, size, rng)
    sparse = at_source[::4, ::4].reshape(-1, 2)
    if len(known := sparse[np.isfinite(sparse[:, 0])]):
        other_window[:, 2] += np.median(known, 0) * rng.uniform(0, 1) * rng.integers(2)
    landing = cv2.transform(places + at_source, cv2.invertAffineTransform(other_window))
    flow = landing - _cell_centres(size, 4)

    light = Light(rng)
    views = {"left": (source, window), "right": (example["right"], right_window), "other": (target, other_window)}
    plain = {name: cut(image, place, size) for name, (image, place) in views.items()}
    crop = {name: light(image)[None] for name, image in plain.items()}
    crop |= {f"plain_{name}": _halved(plain[name])[None] for name in ("left", "right")}
    return crop | {
        "disparity": disparity[None],
        "too_near": too_near[None],
        "flow": flow.transpose(2, 0, 1).astype(np.float32),
    }


def clip_crop(images: list[Array], size: tuple[int, int], rng: np.random.Generator) -> Example:
    """`frames` (K, H, W), the same at half size in their own light, and `home`, where the walk ends.

    That is the first frame again, with its content moved by `home_shift` pixels. The encoder's padding
    tells a cell where it is in the crop, so a walk that ended where it began could return by standing still.
    """
    window, light = random_window(images[0].shape, size, rng), Light(rng)
    windows = [_jolted(window, size, rng) for _ in images]
    plain = [cut(image, place, size) for image, place in zip(images, windows, strict=True)]
    shift = rng.choice(_HOME_SHIFTS)
    home = cut(images[0], windows[0] @ np.vstack([np.column_stack([np.eye(2), -shift]), (0, 0, 1)]), size)
    return {
        "home": light(home)[None],
        "home_shift": shift.astype(np.float32)[:, None, None],
        "frames": np.stack([light(image) for image in plain]),
        "plain_frames": np.stack([_halved(image) for image in plain]),
    }


def reversed_in_time(example: Example, earlier: Example) -> Example:
    """The example whose other frame comes later, where `example` has forward labels from `earlier`."""
    return earlier | {"previous": example["left"], "backward": example["forward"]}


def random_window(shape: tuple[int, ...], size: tuple[int, int], rng: np.random.Generator) -> Array:
    """An affine map from the pixels of a crop of `size` (width, height) into an image of `shape`."""
    full = np.array([shape[1], shape[0]])
    zoom = np.exp(rng.uniform(-0.3, 0.25) + rng.uniform(-0.08, 0.08, 2))
    zoom = np.minimum(zoom, (full - 2) / size)
    # Drawing beyond the edges and clipping shows the edges as often as the middle.
    room = full - 1 - zoom * size
    corner = rng.uniform(-0.1, 1.15, 2).clip(0, 1) * room + rng.uniform(0, 1, 2)
    window = np.column_stack([np.diag(zoom), corner])
    if rng.uniform() < 0.06:
        window[1] = 0, -zoom[1], corner[1] + zoom[1] * (size[1] - 1)
    return window


def cut(image: Array, window: Array, size: tuple[int, int]) -> Array:
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(np.asarray(image), window, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)


class Light:
    """One random camera response, which then differs a little from image to image."""

    def __init__(self, rng: np.random.Generator):
        self._rng = rng
        self._gamma, self._gain = np.exp(rng.normal(0, 0.25)), np.exp(rng.normal(0.05, 0.25))
        self._blur, self._noise = rng.uniform(-0.5, 1.0), 4 * rng.uniform() ** 2
        self._spread = 0.03 if rng.uniform() < 0.75 else 0.15

    def __call__(self, image: Array) -> Array:
        gamma, gain = np.exp(self._rng.normal(0, self._spread, 2)) * (self._gamma, self._gain)
        lit = cv2.LUT(image, (255 * gain * np.linspace(0, 1, 256) ** gamma).astype(np.float32))
        if self._blur > 0.3:
            lit = cv2.GaussianBlur(lit, (5, 5), self._blur * self._rng.uniform(0.85, 1.15))
        elif self._blur < -0.2:  # many cameras sharpen, and a reduced image is crisper than a render
            lit = cv2.addWeighted(lit, 1 - 2 * self._blur, cv2.GaussianBlur(lit, (3, 3), 0), 2 * self._blur, 0)
        noise = np.frombuffer(self._rng.bytes(image.size), np.int8).reshape(image.shape)
        return cv2.addWeighted(lit, 1, noise, 3.5 * self._noise / 256, 0, dtype=cv2.CV_8U)


def rounded(image: Array) -> Array:
    return np.asarray(np.rint(image).clip(0, 255), np.uint8)


def veiled(crop: Example, rng: np.random.Generator) -> Example:
    """A `match_crop` behind fog or flare: little contrast, under a glow that differs between the views."""
    height, width = crop["left"].shape[1:]
    contrast, level, glow = rng.uniform(0.12, 0.6), rng.uniform(0, 0.6), rng.normal(0, 1, (2, 4))

    def seen(image: Array) -> Array:
        veil = 255 * (1 - contrast) * level * np.exp(0.25 * glow + rng.normal(0, 0.06, glow.shape))
        veil = cv2.resize(veil.astype(np.float32), (width, height), interpolation=cv2.INTER_CUBIC)
        return rounded(np.float32(contrast) * image + veil + 2 * rng.random(image.shape, np.float32) - 1)

    return crop | {name: seen(crop[name]) for name in ("left", "right", "other")}


def _halved(image: Array) -> Array:
    return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _jolted(window: Array, size: tuple[int, int], rng: np.random.Generator) -> Array:
    """The window after a random turn, zoom and shift, which add motions that the video lacks."""
    strength = rng.choice([0.1, 0.4, 1.5], p=[0.5, 0.3, 0.2])
    centre = size[0] / 2, size[1] / 2
    jolt = cv2.getRotationMatrix2D(centre, rng.normal(0, 1.2) * strength, np.exp(rng.normal(0, 0.05) * strength))
    jolt[:, 2] += rng.normal(0, (22, 8)) * strength
    return np.asarray(window @ np.vstack([jolt, (0, 0, 1)]))


@cache
def _cell_centres(size: tuple[int, int], stride: int) -> Array:
    x, y = (np.arange(0, side, stride, dtype=np.float32) + (stride - 1) / 2 for side in size)
    return np.stack(np.meshgrid(x, y), -1)


def _labels(field: Array, window: Array, size: tuple[int, int], stride: int) -> tuple[Array, Array]:
    """The nearest label to each cell of the crop, and where in the image those cells are."""
    places = cv2.transform(_cell_centres(size, stride), window)
    rows = np.rint(places[:, 0, 1]).astype(int).clip(0, field.shape[0] - 1)
    columns = np.rint(places[0, :, 0]).astype(int).clip(0, field.shape[1] - 1)
    return np.asarray(field[rows]).take(columns, 1).astype(np.float32), places
