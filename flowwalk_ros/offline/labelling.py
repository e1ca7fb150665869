"""Carries a first frame's masks or keypoints through a video."""

from dataclasses import replace

import cv2
import numpy as np

from ..arrays import Array
from ..errors import InputError
from ..perception.camera import check_size
from ..perception.rig.images import eight_bit, grey, resized
from ..perception.session import Session
from .anchors import Anchor, agreement, at
from .attention import Source, as_runs, attend, cell_grid, places_before

MAX_LABELS = 255
_RECENT = 4  # earlier frames that are attended to, besides the first
_RADIUS, _ANCHORED_RADIUS = 3, 2  # cells around where the flow points, and where an object's own motion does
_RESTORED = 0.9  # the share of a lost label that one frame can give back
_SPOT = 1.0  # cells: the spread of a keypoint's score
_LOST = 0.1
_COLOUR_SHARE = 0.6  # of a match's score. The networks see grey alone.
_COLOUR_SCALE = np.array([40, 14, 14], np.float32)  # 8-bit Lab levels that count as one radian
_ROUND_TRIP = 4.0  # pixels by which a walk there and back may miss


class Propagator:
    """Labels are scores (h, w, L) on `grid`, whose cells are `stride` working pixels wide."""

    def __init__(self, session: Session, first: Array, stride: int):
        self._shape = first.shape[:2]
        check_size(self._shape[1], self._shape[0])
        self._networks = session.host_networks(self._shape[1], self._shape[0])
        self._device, self._size = self._networks.device, self._networks.size
        self._cells = self._size[0] // stride, self._size[1] // stride
        self.grid = cell_grid(self._cells[::-1])
        self._describe(first)
        self._sources: list[Source] = []

    def remember(self, labels: Array) -> None:
        """Say what the newest frame's labels are."""
        newest = Source(self._descriptors, labels.astype(np.float32), self.grid)
        self._sources = [*self._sources[:1], *self._sources[1:][-_RECENT + 1 :], newest]

    def advance(self, image: Array) -> tuple[Array, Array]:
        """The scores in the next frame, and how surely (0 to 1) each of its cells was in view in the last."""
        if image.shape[:2] != self._shape:
            raise InputError(
                f"a frame is {image.shape[1]}x{image.shape[0]}, but the first is {self._shape[1]}x{self._shape[0]}"
            )
        self._describe(image)
        back, forth = self._networks.flow(), self._networks.flow(forward=True)
        landed = places_before(back, back.shape, self._size)
        miss = back + cv2.remap(forth, landed, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        seen = self._on_grid(1 / (1 + (miss**2).sum(-1) / _ROUND_TRIP**2))
        places = places_before(back, self.grid.shape, self._size)
        self._sources = [source.carried(places) for source in self._sources]
        return attend(self._device, self._descriptors, self._sources, _RADIUS), np.sqrt(seen)

    @property
    def places_before(self) -> Array:
        """Where each cell was in the last frame, after `advance`."""
        return self._sources[-1].places

    def from_the_first(self, places: Array) -> Array:
        """The scores by the first frame alone, if each cell was near these `places` there."""
        first = replace(self._sources[0], places=places)
        return attend(self._device, self._descriptors, [first], _ANCHORED_RADIUS)

    def _on_grid(self, image: Array) -> Array:
        return cv2.resize(image, self._cells, interpolation=cv2.INTER_AREA)

    def _describe(self, image: Array) -> None:
        self._networks.encode(resized(grey(image), self._size))
        texture = self._on_grid(self._networks.descriptors(4, 8, 16))
        texture *= np.sqrt(1 - _COLOUR_SHARE) / np.linalg.norm(texture, axis=-1, keepdims=True)
        small = np.broadcast_to(np.atleast_3d(self._on_grid(eight_bit(image))), (*texture.shape[:2], 3))
        angles = cv2.cvtColor(small, cv2.COLOR_RGB2LAB) / _COLOUR_SCALE
        colour = np.dstack([np.cos(angles), np.sin(angles)]) * np.sqrt(_COLOUR_SHARE / 3)
        self.descriptors = np.dstack([texture, colour])
        self._descriptors = as_runs(self._device, self.descriptors)


class MaskFollower:
    STRIDE = 8

    def __init__(self, propagator: Propagator, mask: Array):
        """`mask` has one value for each object, and 0 for the background."""
        self._propagator, self._values, self._size = (
            propagator,
            np.union1d(mask, [0]).astype(mask.dtype),
            mask.shape[::-1],
        )
        if len(self._values) > MAX_LABELS + 1:
            raise InputError(f"the mask has {len(self._values) - 1} objects, and the limit is {MAX_LABELS}")
        cells = propagator.grid.shape[1::-1]
        shares = [
            cv2.resize((mask == value).astype(np.float32), cells, interpolation=cv2.INTER_AREA)
            for value in self._values
        ]
        propagator.remember(np.dstack(shares))
        self._anchors = [Anchor(share, propagator.descriptors, _ANCHORED_RADIUS) for share in shares[1:]]

    def follow(self, image: Array) -> Array:
        scores, seen = self._propagator.advance(image)
        scores[..., 1:] *= seen[..., None]  # what an object uncovers moves with it in the flow, but is background
        scores[..., 1:] += _RESTORED * (1 - scores[..., 1:].sum(-1, keepdims=True)) * self._anchored(seen)
        scores[..., 0] = 1 - scores[..., 1:].sum(-1)
        self._propagator.remember(scores**2 / (scores**2).sum(-1, keepdims=True))  # else outlines blur frame by frame
        best, highest = np.zeros(self._size[::-1], self._values.dtype), np.full(self._size[::-1], -1.0, np.float32)
        for value, plane in zip(self._values, scores.transpose(2, 0, 1), strict=True):
            full = cv2.resize(plane, self._size)
            best[full > highest], highest = value, np.maximum(highest, full)
        return best

    def _anchored(self, seen: Array) -> Array:
        """The objects' scores where a cell moves with one of them, and looks as that part of it first did."""
        propagator = self._propagator
        places, before = propagator.grid @ (1, 1j), propagator.places_before @ (1, 1j)
        best, first = np.zeros_like(seen), places
        for anchor in self._anchors:
            anchor.advance(places, before, seen, propagator.descriptors)
            if anchor.stands_out:
                origins = anchor.first_from_now(places)
                agrees = at(anchor.reach, origins) * agreement(anchor.before_from_now, places, before)
                best, first = np.maximum(best, agrees), np.where(agrees > best, origins, first)
        scores = propagator.from_the_first(np.dstack([first.real, first.imag]).astype(np.float32))
        return np.asarray(scores[..., 1:] * best[..., None])


class KeypointFollower:
    STRIDE = 4

    def __init__(self, propagator: Propagator, points: Array, size: tuple[int, int]):
        """`points` is (N, 2), in the pixels of an image of `size`."""
        if len(points) > MAX_LABELS:
            raise InputError(f"there are {len(points)} keypoints, and the limit is {MAX_LABELS}")
        self._propagator, self._cell = propagator, np.divide(size, propagator.grid.shape[1::-1])
        propagator.remember(self._spots((points + 0.5) / self._cell - 0.5))

    def follow(self, image: Array) -> Array:
        """NaN for a keypoint that is hidden or has left."""
        scores, grid = self._propagator.advance(image)[0], self._propagator.grid
        flat = scores.reshape(-1, scores.shape[2])
        near_peak = scores * self._spots(grid.reshape(-1, 2)[flat.argmax(0)]) ** 0.1
        places = np.einsum("hwl,hwc->lc", near_peak, grid) / (near_peak.sum((0, 1))[:, None] + 1e-9)
        places[flat.max(0) < _LOST] = np.nan
        self._propagator.remember(self._spots(places))
        return np.asarray((places + 0.5) * self._cell - 0.5)

    def _spots(self, places: Array) -> Array:
        grid = self._propagator.grid
        across, down = (
            np.exp(-((axis[:, None] - centres) ** 2) / (2 * _SPOT**2))
            for axis, centres in zip((grid[0, :, 0], grid[:, 0, 1]), places.T, strict=True)
        )
        return np.nan_to_num(down[:, None] * across).astype(np.float32)
