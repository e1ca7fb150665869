"""The object head by view synthesis. Boxes are its only labels, and they are never linked across time."""

import numpy as np
from torch import Tensor

from ..data.corpus import Corpus
from ..data.crops import Example
from ..losses.view_synthesis import motion_losses
from ..networks.model import Model
from .scenes import draw_scene, four_views, network_inputs
from .task import Batch, Lesson

_BOXES = 4


def draw(corpus: Corpus, lesson: Lesson, rng: np.random.Generator) -> Example:
    scene = draw_scene(corpus, lesson, rng, lesson.stage.real_share * bool(corpus.boxed))
    boxes = np.resize(rng.permutation(scene["boxes"]), (_BOXES, 4))
    plain = {name: np.array(scene[name])[None] for name in ("left", "previous")}
    return network_inputs(scene, (1, 1, 1)) | plain | {"boxes": boxes.astype(np.float32)}


def losses(model: Model, batch: Batch, lesson: Lesson) -> dict[str, Tensor]:
    views = four_views(model, batch, lesson)
    estimate = model.objects(views, batch["boxes"])
    # The head sees the images in a changed light, and the losses compare them as they were taken.
    plain = views._replace(image=batch["left"].float())
    return motion_losses(plain, batch["previous"].float(), batch["boxes"], estimate)
