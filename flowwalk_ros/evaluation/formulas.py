"""Measures on maps and masks, and a way to pool them over scenes."""

from collections import defaultdict

import cv2
import numpy as np

from ..arrays import Array


class Tally:
    """Named means, pooled over every value added rather than over scenes."""

    def __init__(self) -> None:
        self.sums: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0])

    def add(self, name: str, values: Array | list[float] | float) -> None:
        if np.size(values):
            self.add_ratio(name, float(np.sum(values, dtype=float)), np.size(values))

    def add_ratio(self, name: str, total: float, weight: float) -> None:
        self.sums[name][0] += total
        self.sums[name][1] += weight

    def means(self) -> dict[str, float]:
        """A name that ends in "rmse" holds squares, and is rooted here."""
        return {
            name: (total / count) ** (0.5 if name.endswith("rmse") else 1) for name, (total, count) in self.sums.items()
        }


def errors(estimate: Array, truth: Array) -> tuple[Array, Array]:
    """For disparity (H, W) or flow (H, W, 2): each pixel's error, and whether KITTI calls it an outlier.

    An outlier is wrong by more than 3 px and more than 5 %. A missing estimate is one too.
    """
    error, size = (
        np.abs(values) if values.ndim == 2 else np.linalg.norm(values, axis=-1) for values in (estimate - truth, truth)
    )
    return error, ~((error <= 3) | (error <= 0.05 * size))


def best_overlaps(predicted: Array, truth: Array, ids: list[int]) -> list[float]:
    """For each true mask, its IoU with the predicted mask that fits it best."""
    areas = np.bincount(predicted.ravel())
    scores = []
    for number in ids:
        shared = np.bincount(predicted[truth == number], minlength=len(areas))
        scores.append(float((shared / np.maximum(areas + shared.sum() - shared, 1))[1:].max(initial=0)))
    return scores


def region_similarity(predicted: Array, truth: Array) -> float:
    """DAVIS's J: the IoU of two binary masks, and 1 if both are empty."""
    union = np.count_nonzero(predicted | truth)
    return np.count_nonzero(predicted & truth) / union if union else 1.0


def boundary_accuracy(predicted: Array, truth: Array) -> float:
    """DAVIS's F: the F-measure of the two outlines, which may be 0.8 % of the diagonal apart."""
    radius = int(np.ceil(0.008 * np.hypot(*truth.shape)))
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
    first, second = (
        mask.astype(np.uint8) - cv2.erode(mask.astype(np.uint8), np.ones((3, 3), np.uint8))
        for mask in (predicted, truth)
    )
    if not (first.any() and second.any()):
        return float(first.any() == second.any())
    precision, recall = (cv2.dilate(other, disc)[own > 0].mean() for own, other in ((first, second), (second, first)))
    return float(2 * precision * recall / (precision + recall)) if precision + recall else 0.0


def angle_between(first: Array, second: Array) -> float:
    """In degrees; 90 where either has no length."""
    lengths = np.linalg.norm(first) * np.linalg.norm(second)
    return float(np.degrees(np.arccos(np.clip(first @ second / lengths, -1, 1)))) if lengths else 90.0
