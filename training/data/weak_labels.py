"""Labels for real video that cost nothing: classical matches that pass several checks. The rest is NaN."""

import cv2
import numpy as np

from flowwalk_ros.arrays import Array
from flowwalk_ros.engines.models import MAX_DISPARITY
from flowwalk_ros.evaluation.baseline import Baseline, fill_rows, padded_disparity
from flowwalk_ros.perception.camera import Camera
from flowwalk_ros.perception.rig.corners import corner_motion


def checked_disparity(left: Array, right: Array) -> Array:
    """SGBM where it agrees with itself seen from the right, and at half size."""
    disparity = _sgbm(left, right, MAX_DISPARITY)
    mirrored = _sgbm(cv2.pyrDown(right)[:, ::-1], cv2.pyrDown(left)[:, ::-1], MAX_DISPARITY // 2)[:, ::-1]
    from_right = 2 * cv2.resize(mirrored, left.shape[::-1], interpolation=cv2.INTER_NEAREST)
    agrees = np.abs(disparity - seen_from_the_right(from_right, disparity)) < 1.5
    # SGBM fattens near things, so its edges would teach the wrong outline. Renders teach that.
    filled = fill_rows(np.where(agrees, disparity, np.nan))
    at_edge = filled - cv2.erode(filled, np.ones((5, 7), np.uint8)) > 3.5
    blank = cv2.blur(np.abs(cv2.Sobel(left, cv2.CV_32F, 1, 0)), (11, 11)) < 1.5
    return np.where(agrees & ~at_edge & ~blank, disparity, np.nan)


def seen_from_the_right(values: Array, disparity: Array) -> Array:
    """A map on the right image's grid, at each left pixel's match. NaN where that lies at or beyond the edge."""
    columns = np.arange(disparity.shape[1]) - np.nan_to_num(disparity)
    found = np.take_along_axis(values, np.rint(columns).astype(int).clip(0, disparity.shape[1] - 1), 1)
    return np.where(columns >= 2, found, np.nan)


def without_hollows(disparity: Array) -> Array:
    """Drop labels, at stride 2, that lie well behind those on both sides of them.

    A matcher sees through a car's windows, and into its reflections. Real gaps go too, but renders teach those.
    """
    closed = [
        cv2.morphologyEx(np.nan_to_num(disparity), cv2.MORPH_CLOSE, np.ones(span, np.uint8))
        for span in ((1, 61), (31, 1))
    ]
    return np.where(np.maximum(*closed) - disparity > 2, np.nan, disparity)


def checked_flow(camera: Camera, source: Array, target: Array, disparity: Array) -> Array:
    """The flow of a still world where the images bear it out, and DIS on what clearly moves otherwise."""
    pixels, matcher = camera.pixels(), Baseline()
    forward, backward = matcher.flow(source, target), matcher.flow(target, source)
    returns = np.linalg.norm(forward + _warp(backward, pixels + forward), axis=-1) < 1
    matched = _correlation(source, _warp(target, pixels + forward))
    labels = np.where((returns & (matched > 0.8))[..., None], forward, np.nan)
    motion = corner_motion(camera, source, target, disparity)
    if motion is None:
        return labels

    depth = camera.focal_baseline / np.maximum(fill_rows(disparity), 0.1)
    still = np.nan_to_num(camera.rigid_flow(depth, motion), nan=1e4).astype(np.float32)
    explained = _correlation(source, _warp(target, pixels + still))
    apart = np.linalg.norm(still - forward, axis=-1)
    moves = returns & (matched > 0.8) & (matched > explained + 0.3) & (apart > 2)
    near_mover = cv2.blur(moves.astype(np.float32), (31, 31)) > 0.1
    leaves = ((pixels + still < 0) | (pixels + still > (camera.width - 1, camera.height - 1))).any(-1)
    rests = np.isfinite(disparity) & ~near_mover & ((explained > 0.4) | (apart < 1.5) | leaves)
    rests &= np.abs(still).max(-1) < 400
    return np.where(rests[..., None], still, np.where((moves | (apart < 1))[..., None], labels, np.nan))


def _sgbm(left: Array, right: Array, reach: int) -> Array:
    matcher = cv2.StereoSGBM.create(0, reach, 3, 110, 1100, 1, 31, 8, 150, 2, cv2.STEREO_SGBM_MODE_SGBM_3WAY)
    return padded_disparity(matcher, left, right)


def _warp(image: Array, positions: Array) -> Array:
    return cv2.remap(image, positions[..., 0], positions[..., 1], cv2.INTER_LINEAR)


def _correlation(first: Array, second: Array) -> Array:
    def mean(values: Array) -> Array:
        return cv2.blur(values, (11, 11))

    a, b = (cv2.GaussianBlur(image.astype(np.float32), (3, 3), 0) for image in (first, second))
    a, b = a - mean(a), b - mean(b)
    return np.asarray(mean(a * b) / np.sqrt(mean(a * a) * mean(b * b) + 0.1))
