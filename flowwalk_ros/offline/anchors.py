"""Where an object of the first frame is now, as a whole.

Labels that pass from frame to frame wear away, and are lost behind whatever crosses them. The first frame's labels
do not, but they are of use only if they are looked for in the right place.

Places are complex numbers in cells, so that a similarity transform is `scale * place + shift`.
"""

from typing import NamedTuple

import cv2
import numpy as np

from ..arrays import Array

_SAMPLES = 100  # cells that stand for an object
_INSIDE = 0.7  # of a cell, that it must fill for the cell to look like it and not like its background
_TOLERANCES = (1, 1, 0.5, 0.5)  # cells by which its flow may miss the fitted motion, in each round
_FIRST_TOLERANCES = (64, 16, 4, 2, 1)  # while nothing is known of the motion
_INERTIA = 0.05  # the share of its cells that the previous motion counts for, so that a hidden object coasts
_MOST_ZOOM = 16  # beyond which the first frame is no guide. It also keeps a coasting scale finite
_COMMON_FATE = 0.5  # cells by which a cell's flow may differ from its object's
_WELL_SEEN = 0.6  # of an object, for it to coast on that motion. The flow of a half-hidden one is partly its cover's
_RING = 2  # cells of surroundings
_STANDING_OUT, _LEAST_SEEN = 1.5, 0.1  # by this factor and margin, more of the object than of those shares its motion
_REACH = 6  # cells around the expected place
_JUMP_COST = 0.004  # of the mean similarity, for each cell
_CLEAR_GAIN = 0.15  # that a coasting object needs for a jump. Some place on its cover is this much like it by chance
_SHIFTS = (np.arange(-_REACH, _REACH + 1) + 1j * np.arange(-_REACH, _REACH + 1)[:, None]).ravel()


class Similarity(NamedTuple):
    scale: complex = 1
    shift: complex = 0

    def __call__(self, places: Array) -> Array:
        return self.scale * places + self.shift

    def after(self, first: "Similarity") -> "Similarity":
        return Similarity(self.scale * first.scale, self.scale * first.shift + self.shift)

    def inverse(self) -> "Similarity":
        return Similarity(1 / self.scale, -self.shift / self.scale)


class Anchor:
    def __init__(self, share: Array, descriptors: Array, radius: int):
        """`share` is how much of each cell of the first frame the object fills."""
        rows, columns = np.nonzero(share >= _INSIDE * share.max())
        chosen = np.linspace(0, len(rows) - 1, min(len(rows), _SAMPLES)).astype(int)
        self._places = columns[chosen] + 1j * rows[chosen]
        self._descriptors, self._fresh = at(descriptors, self._places), True
        self.reach = _grown(share, radius)  # the cells of the first frame from which its labels can be found
        rows, columns = np.nonzero(_grown(share, radius + _RING) & ~self.reach)
        self._ring = columns + 1j * rows
        self.first_from_now = self.before_from_now = self._steady = Similarity()
        self.stands_out = False  # whether it is seen to move apart from its surroundings

    def advance(self, places: Array, before: Array, seen: Array, descriptors: Array) -> None:
        """For each cell of the next frame, `before` is where the flow says that it was. `places` are the cells' own."""
        now_from_first = self.first_from_now.after(self.before_from_now).inverse()
        own, ring = now_from_first(self._places), now_from_first(self._ring)
        visible = at(seen, own) * (abs(at(places, own) - own) < 1)
        motion = self._fitted(at(places, own), at(before, own), visible)
        # A motion that the surroundings share is theirs, or that of something in front. The object then coasts.
        within, around = (agreement(motion, at(places, cells), at(before, cells)) for cells in (own, ring))
        following = (within * visible).mean()
        self.stands_out = following > _STANDING_OUT * around.sum() / (len(around) + 1) + _LEAST_SEEN
        self.before_from_now = motion if self.stands_out else self._steady
        if (self.stands_out and following > _WELL_SEEN) or self._fresh:
            self._steady = self.before_from_now = motion
        self._fresh, carried = False, self.first_from_now.after(self.before_from_now)
        if not 1 / _MOST_ZOOM < abs(carried.scale) < _MOST_ZOOM:
            self.before_from_now = self._steady = Similarity()
            return
        found = at(descriptors, carried.inverse()(self._places) + _SHIFTS[:, None])
        likeness = np.einsum("snc,nc->s", found, self._descriptors) / len(self._places)
        costs = _JUMP_COST * abs(_SHIFTS) + (0 if self.stands_out else _CLEAR_GAIN) * (_SHIFTS != 0)
        self.first_from_now = carried.after(Similarity(1, -_SHIFTS[np.argmax(likeness - costs)]))

    def _fitted(self, now: Array, before: Array, seen: Array) -> Similarity:
        """Reweighted least squares, as a change to the previous motion."""
        offsets, missed = now - now.mean(), before - self.before_from_now(now)
        terms, change = np.stack([offsets, np.ones_like(offsets)], 1), np.zeros(2, complex)
        inertia = np.diag([np.mean(abs(offsets) ** 2) + 1, 1]) * len(now) * _INERTIA
        for tolerance in _FIRST_TOLERANCES if self._fresh else _TOLERANCES:
            weighted = terms.conj().T * seen / (1 + abs((missed - terms @ change) / tolerance) ** 2) ** 2
            change = np.linalg.solve(weighted @ terms + inertia, weighted @ missed)
        scale, shift = self.before_from_now
        return Similarity(scale + change[0], shift + change[1] - change[0] * now.mean())


def agreement(motion: Similarity, now: Array, before: Array) -> Array:
    """From 0 to 1: whether cells that were at `before` share that motion."""
    return 1 / (1 + abs((before - motion(now)) / _COMMON_FATE) ** 2)


def _grown(share: Array, radius: int) -> Array:
    return cv2.dilate(share, np.ones((2 * radius + 1,) * 2, np.uint8)) > 0


def at(values: Array, places: Array) -> Array:
    """The nearest cell's."""
    rows, columns = (
        np.rint(axis).clip(0, side - 1).astype(int)
        for axis, side in zip((places.imag, places.real), values.shape, strict=False)
    )
    return values[rows, columns]
