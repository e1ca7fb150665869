"""Scores on DAVIS, and on the stereo sets of DrivingStereo, ETH3D and Middlebury."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from ..arrays import Array
from ..offline.attention import cell_grid
from ..offline.propagate import MaskFile, follow_mask, frame_files
from ..perception.camera import Camera
from ..perception.pipeline import Pipeline
from ..perception.rig.images import grey, read_image
from ..perception.session import Session
from ..recordings.kitti_benchmark import decode_disparity
from .baseline import Baseline
from .formulas import Tally, boundary_accuracy, errors, region_similarity
from .kitti_scenes import score_published
from .scorecard import Scores


def davis_sequences(root: Path) -> list[tuple[Path, Path]]:
    """Each sequence's folder of frames and of masks."""
    return [
        (root / "JPEGImages/480p" / masks.name, masks)
        for masks in sorted(root.glob("Annotations/480p/*/"))
        if masks.is_dir()
    ]


def score_davis(session: Session, sequences: Iterable[tuple[Path, Path]]) -> Scores:
    """J and F, over the frames after the first and then over objects. The baseline chains DIS flow."""
    scores, baseline = Scores(Tally(), Tally()), Baseline()
    for images, masks in sequences:
        frames = frame_files(images)
        chained, previous = MaskFile(masks / f"{frames[0].stem}.png").values, None
        objects = {value: (Tally(), Tally()) for value in np.unique(chained[chained > 0]).tolist()}
        for path, followed in follow_mask(session, frames, chained):
            image, truth_file = grey(read_image(path)), masks / f"{path.stem}.png"
            if previous is not None:
                places = cell_grid(image.shape) + baseline.flow(image, previous)
                chained = cv2.remap(chained.astype(np.float32), places[..., 0], places[..., 1], cv2.INTER_NEAREST)
                truth = MaskFile(truth_file).values if truth_file.exists() else None
                for value, tallies in objects.items() if truth is not None else ():
                    for tally, mask in zip(tallies, (followed, chained), strict=True):
                        tally.add("davis_j", region_similarity(mask == value, truth == value))
                        tally.add("davis_f", boundary_accuracy(mask == value, truth == value))
            previous = image
        for tallies in objects.values():
            for total, tally in zip((scores.ours, scores.baseline), tallies, strict=True):
                for name, value in tally.means().items():
                    total.add(name, value)
    return scores


def stereo_pairs(root: Path) -> list[tuple[Path, Path, Path]]:
    """Left image, right image and true disparity, in any of the sets' layouts."""
    pairs = [
        (truth.with_name("im0.png"), truth.with_name("im1.png"), truth) for truth in sorted(root.glob("*/disp0GT.pfm"))
    ]
    for truth in sorted(root.glob("disparity-map/*.png")):
        left, right = (
            next((root / side).glob(f"{truth.stem}.*"), root / side / truth.name)
            for side in ("left-image", "right-image")
        )
        pairs.append((left, right, truth))
    return pairs


def score_stereo(session: Session, pairs: Iterable[tuple[Path, Path, Path]]) -> Scores:
    scores, baseline = Scores(Tally(), Tally()), Baseline()
    for left_file, right_file, truth_file in pairs:
        left, right, truth = grey(read_image(left_file)), grey(read_image(right_file)), _true_disparity(truth_file)
        labelled, (height, width) = np.isfinite(truth) & (truth > 0), left.shape
        camera = Camera(width, height, width, width, width / 2, height / 2, 0.5)  # disparity does not depend on it
        result = Pipeline(camera, session.settings, session.backend).step(left, right, 0)
        for tally, estimate in (
            (scores.ours, result.dense_disparity),
            (scores.baseline, baseline.disparity(left, right)),
        ):
            error, wrong = errors(estimate[labelled][None], truth[labelled][None])
            tally.add("d1_all", 100.0 * wrong)
            tally.add("over_1px", 100.0 * (error > 1))

        # Middlebury and ETH3D mark the pixels that both cameras see. Each scene counts alike here.
        visible, scene = truth_file.with_name("mask0nocc.png"), Tally()
        labelled &= read_image(visible) == 255 if visible.exists() else True
        score_published(scene, result, np.where(labelled, truth, np.nan))
        for name, value in scene.means().items():
            scores.ours.add(name, value)
    return scores


def _true_disparity(path: Path) -> Array:
    if path.suffix != ".pfm":
        return decode_disparity(read_image(path))
    # OpenCV divides by the scale in the header. Middlebury's values are pixels whatever that says.
    return read_image(path) * abs(float(path.read_bytes().split(maxsplit=4)[3]))
