"""The object head on rendered streets, where masks and motions are exact. The other networks stay as they are."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..data.corpus import Corpus
from ..data.crops import Example, Light
from ..losses.labels import length, weighted_mean
from ..networks.geometry import moved, unproject
from ..networks.model import Model
from ..networks.objects import Views, crop_pixels, per_box, read
from .task import Batch, Lesson

BOXES = 10
IMAGES = ("left", "right", "previous", "previous_right")


def draw(corpus: Corpus, lesson: Lesson, rng: np.random.Generator) -> Example:
    example = corpus.render_with_boxes(rng)
    rows = example["objects"]
    sizes = rows[:, 3:5] - rows[:, 1:3]
    worth = np.sqrt(np.minimum(sizes[:, 1], 60))
    chosen = rng.choice(len(rows), BOXES, p=worth / worth.sum())
    # Detectors' boxes are a little off, and boxes carried along the flow more so.
    looseness = rng.choice([0.015, 0.04, 0.1], (BOXES, 1), p=[0.45, 0.4, 0.15])
    boxes = rows[chosen, 1:5] + rng.normal(size=(BOXES, 4)).clip(-2.5, 2.5) * looseness * np.tile(sizes[chosen], 2)
    height, width = example["left"].shape
    light = Light(rng)
    available = [(1, 1, 1), (1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 0, 0)][rng.choice(5, p=[0.58, 0.27, 0.03, 0.08, 0.04])]
    arrays = {name: light(np.asarray(example[name]))[None] for name in IMAGES} | {
        "boxes": boxes.clip(0, (width, height) * 2),
        "ids": rows[chosen, 0],
        "speeds": rows[chosen, 6],
        "available": np.array(available),
        "backward": np.nan_to_num(example["backward"]).transpose(2, 0, 1),
        **{name: example[name][None] for name in ("instances", "disparity", "moved_disparity")},
        **{name: example[name] for name in ("intrinsics", "motion")},
    }
    return {name: np.array(values, np.float32) for name, values in arrays.items()}


def four_views(model: Model, batch: Batch, lesson: Lesson) -> Views:
    """What the other networks make of two stereo pairs."""
    left, right, other_left, other_right = model.encode(*(batch[name] for name in IMAGES))
    now, then = (
        model.stereo(*pair, lesson.quality.stereo_passes) for pair in ((left, right), (other_left, other_right))
    )
    return Views(
        batch["left"],
        left.stride8,
        right.stride8,
        other_left.stride8,
        other_right.stride8,
        2 * now.disparity,
        2 * then.disparity,
        now.confidence.sigmoid(),
        4 * model.walk(left, other_left, lesson.quality.fine_walk).flow,
        batch["intrinsics"],
        batch["motion"],
        batch["available"],
    )


def losses(model: Model, batch: Batch, lesson: Lesson) -> dict[str, Tensor]:
    with torch.no_grad():
        views = four_views(model, batch, lesson)
    estimate = model.objects(views, batch["boxes"])

    pixels = crop_pixels(batch["boxes"])
    height, width = batch["left"].shape[2:]
    nearest = pixels.round().clamp(min=0).minimum(pixels.new_tensor([width - 1, height - 1]).view(1, 2, 1, 1))

    def truth(name: str) -> Tensor:
        return read(batch[name], nearest, 1)

    inside = per_box(((truth("instances") - batch["ids"][:, None, :, None]).abs() < 0.01).float())
    has_motion = batch["available"][:, 2].repeat_interleave(BOXES).view(-1, 1, 1, 1)
    moves = inside * (batch["speeds"] > 0.5).view(-1, 1, 1, 1)
    start = unproject(nearest, truth("disparity").clamp(min=0.1), views.intrinsics)
    end = unproject(nearest + truth("backward"), truth("moved_disparity").clamp(min=0.1), views.intrinsics)
    flow = per_box(moved(end, views.motion, inverse=True) - start)

    cross_entropy = functional.binary_cross_entropy_with_logits
    probability = estimate.mask.sigmoid()
    overlap = (probability * inside).sum((2, 3)) / (probability + inside - probability * inside).sum((2, 3))
    moving = weighted_mean(cross_entropy(estimate.moving, moves, reduction="none"), has_motion)
    return {
        "mask": cross_entropy(estimate.mask, inside) + 0.5 * (1 - overlap.mean()) + 0.3 * moving,
        "object_flow": weighted_mean(length((estimate.flow - flow) * 10).log1p(), inside * has_motion),
    }
