"""What darkness, rain and a cheap sensor do to a pair. None of it moves a label."""

import cv2
import numpy as np

from flowwalk_ros.arrays import Array

from .crops import Example, rounded


def harsh(crop: Example, rng: np.random.Generator) -> Example:
    """A `match_crop` in one of the three."""
    spoil = (_dark, _rainy, _striped)[rng.integers(3)]
    names = "left", "right", "other"
    images = spoil(np.concatenate([crop[name] for name in names], dtype=np.float32), rng)
    return crop | dict(zip(names, rounded(images)[:, None], strict=True))


def _dark(images: Array, rng: np.random.Generator) -> Array:
    """Few photons, and so shot noise, with some of the brightness made up by gain."""
    photons = rng.uniform(0.3, 3) * 255 * (images / 255) ** rng.uniform(1, 1.6)
    counted = photons + np.sqrt(photons + 2) * rng.standard_normal(images.shape, np.float32)
    return np.asarray(counted * rng.uniform(15, 80) / (photons.mean() + 1))


def _rainy(images: Array, rng: np.random.Generator) -> Array:
    """Streaks in the air and drops on the lens, which differ in every image."""
    size, fall = images.shape[:0:-1], rng.normal((0, 18), 5)
    wet = []
    for image in images:
        streaks, drops = np.zeros((2, *image.shape), np.uint8)
        for start in rng.uniform(0, size, (rng.integers(20, 250), 2)):
            ends = np.array([start, start + fall * rng.uniform(0.5, 1.5)], int).tolist()
            cv2.line(streaks, *ends, int(rng.integers(10, 60)), 1, cv2.LINE_AA)
        for centre in rng.uniform(0, size, (rng.integers(5), 2)):
            cv2.circle(drops, centre.astype(int).tolist(), int(rng.integers(6, 24)), 255, -1)
        covered = cv2.blur(drops, (9, 9)) / np.float32(255)
        wet.append(image + covered * (cv2.blur(image, (21, 21)) - image) + streaks)
    return np.stack(wet)


def _striped(images: Array, rng: np.random.Generator) -> Array:
    """Each sensor's columns have offsets of their own. They stay put over time, and so look like zero flow."""
    left, right = rng.normal(0, rng.uniform(1, 6), (2, 1, images.shape[2]))
    return np.asarray(images * rng.uniform(0.3, 1) + np.stack([left, right, left]))
