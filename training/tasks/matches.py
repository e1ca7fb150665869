"""Stereo and flow on crops of a pair and a neighbouring frame."""

import numpy as np
from torch import Tensor

from ..data.corpus import Corpus
from ..data.crops import Example, match_crop
from ..losses.labels import flow_loss, stereo_loss
from ..networks.model import Model
from .task import Batch, Lesson


def draw(corpus: Corpus, lesson: Lesson, rng: np.random.Generator) -> Example:
    real = rng.uniform() < lesson.stage.real_share
    return match_crop(corpus.real(rng) if real else corpus.render(rng), lesson.stage.crop, rng)


def losses(model: Model, batch: Batch, lesson: Lesson) -> dict[str, Tensor]:
    left, right, other = model.encode(batch["left"], batch["right"], batch["other"])
    stereo = model.stereo(left, right, lesson.quality.stereo_passes)
    walk = model.walk(left, other, lesson.quality.fine_walk)
    return {"stereo": stereo_loss(stereo, batch["disparity"]), "flow": flow_loss(walk, batch["flow"])}
