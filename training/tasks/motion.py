"""The object head by view synthesis. Boxes are its only labels, and they are never linked across time."""

import numpy as np
import torch
from torch import Tensor

from ..data.corpus import Corpus
from ..data.crops import Example
from ..losses.view_synthesis import motion_losses
from ..networks.model import Model
from .objects import IMAGES, four_views
from .task import Batch, Lesson

_BOXES = 4


def draw(corpus: Corpus, lesson: Lesson, rng: np.random.Generator) -> Example:
    real = bool(corpus.boxed) and rng.uniform() < lesson.stage.real_share
    example = corpus.real_with_boxes(rng) if real else corpus.render_with_boxes(rng)
    boxes, size = np.array(example["boxes"]), np.array(lesson.stage.crop)
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    room = np.array(example["left"].shape[::-1]) - size
    corner = (rng.choice(centres) - size * rng.uniform(0.3, 0.7, 2)).clip(0, room.clip(0)).astype(int)
    boxes = (boxes - np.tile(corner, 2)).clip(0, np.tile(size, 2))
    boxes = boxes[(boxes[:, 2:] - boxes[:, :2]).min(1) > 1]

    def window(image: np.ndarray) -> np.ndarray:
        part = image[corner[1] : corner[1] + size[1], corner[0] : corner[0] + size[0]]
        return np.pad(part, ((0, size[1] - part.shape[0]), (0, size[0] - part.shape[1])), "edge")[None]

    arrays = {name: window(example[name]) for name in IMAGES} | {
        "boxes": np.resize(rng.permutation(boxes), (_BOXES, 4)),
        "intrinsics": example["intrinsics"] - np.array([0, 0, *corner, 0]),
        "motion": example["motion"],
        "available": np.ones(3),
    }
    return {name: np.array(values, np.float32) for name, values in arrays.items()}


def losses(model: Model, batch: Batch, lesson: Lesson) -> dict[str, Tensor]:
    with torch.no_grad():
        views = four_views(model, batch, lesson)
    return motion_losses(views, batch["previous"], batch["boxes"], model.objects(views, batch["boxes"]))
