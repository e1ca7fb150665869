"""What the object head's two tasks share: a scene of two stereo pairs, and what the other networks make of it.

Those networks cost five times as much as the head. While they stay as they are, each scene therefore
comes up several times with other boxes, and a CPU keeps their results for that long.
"""

import numpy as np
import torch
from torch import Tensor

from flowwalk_ros.arrays import Array
from flowwalk_ros.engines.models import Quality

from ..data.corpus import Corpus
from ..data.crops import Example, Light
from ..data.store import IMAGES
from ..networks.model import Model
from ..networks.objects import Views
from .task import Batch, Kept, Lesson, quality_at

_SIZE = np.array([640, 256])  # a whole render
_USES = 8  # of a scene, on average
_IN_PLAY = 150  # scenes of each kind, so that the uses of one are far apart
_KEPT = 3 * _IN_PLAY


def draw_scene(corpus: Corpus, lesson: Lesson, rng: np.random.Generator, real_share: float) -> Example:
    """A render, or a window on a real frame. Its `key` decides all of it, so that results can be kept by that."""
    real = rng.uniform() < real_share
    number = int(rng.integers(2**30))
    if lesson.stage.head_only:
        drawn = lesson.step * lesson.stage.batch * (real_share if real else 1 - real_share)
        number = int(drawn / _USES) + number % _IN_PLAY
    key = np.array([*lesson.seed, real, number], np.int64)
    own = np.random.default_rng(key)
    return (_windowed(corpus.real_with_boxes(own), own) if real else corpus.render_with_boxes(own)) | {"key": key}


def network_inputs(scene: Example, available: tuple[int, int, int]) -> Example:
    """The part of an example that `four_views` reads. Each scene has a light of its own."""
    geometry = {"intrinsics": scene["intrinsics"], "motion": scene["motion"], "available": available}
    arrays = {name: np.array(values, np.float32) for name, values in geometry.items()}
    light = Light(np.random.default_rng([*scene["key"], 1]))
    return arrays | {"lit": np.stack([light(scene[name]) for name in IMAGES]), "key": scene["key"]}


@torch.no_grad()
def four_views(model: Model, batch: Batch, lesson: Lesson) -> Views:
    if lesson.kept is None or not lesson.stage.head_only:
        maps = maps_of(model, batch["lit"], lesson.quality)
    else:
        keys = map(tuple, batch["key"].tolist())
        scenes = [_recalled(model, *scene, lesson.kept) for scene in zip(batch["lit"].split(1), keys, strict=True)]
        maps = tuple(torch.cat(parts) for parts in zip(*scenes, strict=True))
    return Views._make([*maps, batch["intrinsics"], batch["motion"], batch["available"]])


def _recalled(model: Model, images: Tensor, key: tuple[int, ...], kept: Kept) -> tuple[Tensor, ...]:
    maps = kept.pop(key, ()) or maps_of(model, images, quality_at(key[-1]))
    kept[key] = maps  # at the end, so that the first is the longest unused
    if len(kept) > _KEPT:
        del kept[next(iter(kept))]
    return maps


def maps_of(model: Model, images: Tensor, quality: Quality) -> tuple[Tensor, ...]:
    """What the other networks make of two stereo pairs, (B, 4, H, W) with the newer first."""
    features = model.encode(*images.split(1, 1))
    now, then = (model.stereo(*pair, quality.stereo_passes) for pair in (features[:2], features[2:]))
    flow = model.walk(features[0], features[2], quality.fine_walk).flow
    descriptors = (view.stride8 for view in features)
    left = images[:, :1].float()
    return left, *descriptors, 2 * now.disparity, 2 * then.disparity, now.confidence.sigmoid(), 4 * flow


def _windowed(example: Example, rng: np.random.Generator) -> Example:
    """The part of a real frame around one of its boxes."""
    boxes = np.array(example["boxes"])
    centre = rng.choice((boxes[:, :2] + boxes[:, 2:]) / 2)
    room = np.array(example["left"].shape[::-1]) - _SIZE
    corner = (centre - _SIZE * rng.uniform(0.2, 0.8, 2)).clip(0, room.clip(0)).astype(int)
    boxes = (boxes - np.tile(corner, 2)).clip(0, np.tile(_SIZE, 2))
    inside = np.flatnonzero((boxes[:, 2:] - boxes[:, :2]).min(1) > 1)

    def window(image: Array) -> Array:
        part = image[corner[1] : corner[1] + _SIZE[1], corner[0] : corner[0] + _SIZE[0]]
        return np.pad(part, ((0, _SIZE[1] - part.shape[0]), (0, _SIZE[0] - part.shape[1])), "edge")

    return {name: window(example[name]) for name in (*IMAGES, "instances") if name in example} | {
        "boxes": boxes[inside],
        "ids": inside + 1,
        "intrinsics": example["intrinsics"] - np.array([0, 0, *corner, 0]),
        "motion": example["motion"],
    }
