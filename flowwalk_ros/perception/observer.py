"""Runs the networks on each new pair. While a GPU works on them, the host does what needs only the images."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import cv2
import numpy as np

from ..arrays import Array
from ..engines.networks import Encoded, Networks
from ..errors import InputError
from .bias import DisparityBias
from .camera import Camera
from .depth import Detail, Stereo, band_passed, trusted_stereo
from .images import grey, is_blank, resized


@dataclass(frozen=True)
class Walk:
    flow: Array  # to the previous frame, in the image's pixels, at a quarter of the working size
    confidence: Array  # that it is right, at an eighth


@dataclass(frozen=True)
class Observation:
    encoded: Encoded
    image: Array  # the left one, grey, at the working size
    blank: bool  # the left image shows nothing
    walk: Walk | None  # None without a previous frame, or if either is blank
    _finish: Callable[[], Stereo] | None

    @cached_property
    def stereo(self) -> Stereo | None:
        """None for a single camera. Reading it waits for the GPU."""
        return self._finish() if self._finish else None


class Observer:
    def __init__(self, networks: Networks, size: tuple[int, int], mask_image: str):
        """`size` is the width and height at which the networks see an image."""
        self._networks, self.size, self._ignored = networks, size, _read_mask(mask_image, size)

    def grey_images(self, camera: Camera, left: Array, right: Array | None) -> list[Array]:
        if (right is None) != (camera.baseline is None):
            raise InputError("a right image is needed if, and only if, the camera has a baseline")
        images = [grey(image) for image in (left, right) if image is not None]
        for height, width in (image.shape for image in images):
            if (width, height) != (camera.width, camera.height):
                raise InputError(f"an image is {width}x{height}, but the camera is {camera.width}x{camera.height}")
        return images

    def observe(
        self,
        camera: Camera,
        images: list[Array],
        before: Observation | None,
        bias: DisparityBias,
        min_confidence: float,
    ) -> Observation:
        small = [resized(image, self.size) for image in images]
        blank, encoded = is_blank(small[0]), self._networks.encode(*small)
        walks = before is not None and not (blank or before.blank)
        if before and walks:
            self._networks.walk(encoded, before.encoded)
        finish = None
        if len(images) == 2:
            finish = partial(self._stereo, camera, encoded, band_passed(*images), bias, min_confidence)
        if not walks:
            return Observation(encoded, small[0], blank, None, finish)
        flow, confidence = self._networks.flow()
        return Observation(
            encoded, small[0], blank, Walk(cv2.transform(flow, np.diag(self._scale(camera))), confidence), finish
        )

    def inspect(
        self, camera: Camera, now: Observation, before: Observation | None, boxes: Array, motion: Array | None
    ) -> tuple[Array, Array, Array]:
        """The object network's answer for `boxes`, as `Networks.objects` gives it."""
        other, intrinsics = (
            before.encoded if before and now.walk else None,
            np.array(camera.resized(*self.size).intrinsics),
        )
        return self._networks.objects(
            now.encoded, other, boxes / np.tile(self._scale(camera), 2), intrinsics, motion if other else None
        )

    def describe(self, image: Array) -> Array:
        """Descriptors at stride 4, with those of strides 8 and 16 stacked on. It spoils the frames in hand."""
        return self._networks.encode(resized(grey(image), self.size)).stacked(4, 8, 16)

    def _stereo(
        self, camera: Camera, encoded: Encoded, detail: Detail, bias: DisparityBias, min_confidence: float
    ) -> Stereo:
        disparity, confidence = encoded.disparity()
        disparity *= self._scale(camera)[0]
        return trusted_stereo(camera, disparity, confidence, detail, bias, min_confidence, self._ignored)

    def _scale(self, camera: Camera) -> Array:
        return np.array([camera.width / self.size[0], camera.height / self.size[1]], np.float32)


def _read_mask(path: str, size: tuple[int, int]) -> Array | None:
    """True on the disparity's grid where the view is to be ignored."""
    if not path:
        return None
    file = Path(path).expanduser()
    mask = cv2.imread(str(file), cv2.IMREAD_GRAYSCALE) if file.is_file() else None
    if mask is None:
        raise InputError(f"the `mask_image` {path} is not a readable image")
    small = cv2.resize(
        (mask > mask.max() / 2).astype(np.float32), (size[0] // 2, size[1] // 2), interpolation=cv2.INTER_AREA
    )
    return np.asarray(small < 0.99)
