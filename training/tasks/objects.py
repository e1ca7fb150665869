"""The object head against labels: exact masks and motions on renders, and a teacher's masks on real frames."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from flowwalk_ros.arrays import Array

from ..data.corpus import Corpus
from ..data.crops import Example
from ..losses.labels import length, weighted_mean
from ..networks.blocks import last_pixel
from ..networks.geometry import moved, unproject
from ..networks.model import Model
from ..networks.objects import crop_pixels, per_box, read
from .scenes import draw_scene, four_views, network_inputs
from .task import Batch, Lesson

BOXES = 10
# Detectors' boxes are a little off, and boxes carried along the flow more so: by these shares of their size.
_LOOSENESS = {0.015: 0.45, 0.04: 0.37, 0.1: 0.15, 0.16: 0.03}
_AVAILABLE = {(1, 1, 1): 0.58, (1, 0, 0): 0.27, (1, 1, 0): 0.03, (0, 1, 0): 0.08, (0, 0, 0): 0.04}
_FALSE_BOXES = 0.3  # the share of renders on which one box is tried at a random place
_NOTHING = -1  # the id of a false box


def draw(corpus: Corpus, lesson: Lesson, rng: np.random.Generator) -> Example:
    scene = draw_scene(corpus, lesson, rng, lesson.stage.real_share * corpus.has_masks)
    rendered, sizes = "speeds" in scene, scene["boxes"][:, 2:] - scene["boxes"][:, :2]
    worth = np.sqrt(np.minimum(sizes[:, 1], 60))
    chosen = rng.choice(len(sizes), BOXES, p=worth / worth.sum())
    looseness = rng.choice(list(_LOOSENESS), (BOXES, 1), p=list(_LOOSENESS.values()))
    boxes = scene["boxes"][chosen] + rng.normal(size=(BOXES, 4)).clip(-2.5, 2.5) * looseness * np.tile(sizes[chosen], 2)
    ids, shape = scene["ids"][chosen], scene["left"].shape
    if rendered and rng.uniform() < _FALSE_BOXES and (box := _empty_box(scene, sizes[chosen[0]], rng)) is not None:
        boxes[0], ids[0] = box, _NOTHING
    labels = {
        "boxes": boxes.clip(0, shape[::-1] * 2),
        "ids": ids,
        "speeds": scene["speeds"][chosen] if rendered else np.zeros(BOXES),
        "knows_motion": rendered,
    }
    unknown = np.zeros((*shape, 2), np.float16)
    maps = {name: scene.get(name, unknown[..., 0])[None] for name in ("disparity", "moved_disparity")}
    maps["backward"] = scene.get("backward", unknown).transpose(2, 0, 1)
    return (
        network_inputs(scene, list(_AVAILABLE)[rng.choice(len(_AVAILABLE), p=list(_AVAILABLE.values()))])
        | {name: np.array(values, np.float32) for name, values in labels.items()}
        | {name: np.array(values) for name, values in maps.items()}
        | {"instances": scene["instances"][None].astype(np.int16)}
    )


def _empty_box(scene: Example, size: Array, rng: np.random.Generator) -> Array | None:
    """A box of this size at a random place, unless a road user is there."""
    left, top = rng.uniform(0, np.array(scene["left"].shape[::-1]) - size)
    taken = scene["instances"][int(top) : int(top + size[1]), int(left) : int(left + size[0])].any()
    return None if taken else np.array([left, top, left + size[0], top + size[1]])


def losses(model: Model, batch: Batch, lesson: Lesson) -> dict[str, Tensor]:
    views = four_views(model, batch, lesson)
    estimate = model.objects(views, batch["boxes"])

    pixels = crop_pixels(batch["boxes"])
    nearest = pixels.round().clamp(min=0).minimum(last_pixel(views.image))

    def truth(name: str) -> Tensor:
        return read(batch[name].nan_to_num(), nearest, 1)

    inside = per_box(((truth("instances") - batch["ids"][:, None, :, None]).abs() < 0.01).float())
    has_motion = (batch["available"][:, 2] * batch["knows_motion"]).repeat_interleave(BOXES).view(-1, 1, 1, 1)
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
