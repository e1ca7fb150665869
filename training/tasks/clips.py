"""The random walk on short clips from the left camera, or round the four views of a render."""

from itertools import pairwise

import cv2
import numpy as np
import torch
from torch import Tensor

from ..data.corpus import Corpus
from ..data.crops import Example, clip_crop
from ..data.store import IMAGES
from ..losses import random_walk
from ..losses.photometric import smoothness_loss
from ..networks.model import Model
from ..networks.walk import WalkEstimate
from .task import Batch, Lesson


def draw(corpus: Corpus, lesson: Lesson, rng: np.random.Generator) -> Example:
    frames = 2 + int(lesson.progress * (lesson.stage.longest_cycle - 1))  # the curriculum
    if lesson.stage.rendered_clips:
        example = corpus.render(rng, IMAGES)
        clip = [example[name] for name in ("left", "previous", "previous_right", "right")[:frames]]
    else:
        clip = [example["left"] for example in corpus.clip(rng, frames)]
    if lesson.stage.shrink > 1:  # motion starts small, so that the first guesses are within reach of the truth
        size = np.array(clip[0].shape[::-1]) / lesson.stage.shrink ** (1 - lesson.progress)
        clip = [cv2.resize(np.array(image), size.astype(int).tolist(), interpolation=cv2.INTER_AREA) for image in clip]
    return clip_crop(clip[:: rng.choice([-1, 1])], lesson.stage.crop, rng)


def losses(model: Model, batch: Batch, lesson: Lesson) -> dict[str, Tensor]:
    home, *features = model.encode(batch["home"], *batch["frames"].split(1, 1))
    plain, shift = batch["plain_frames"].float().split(1, 1), batch["home_shift"]
    fine, regress = lesson.quality.fine_walk, lesson.stage.regressor
    pairs = list(pairwise(features))[: None if lesson.wants("cycle") else 1]
    forward = [model.walk(source, target, fine, regress) for source, target in pairs]
    backward = [
        model.walk(target, source, fine, regress) for source, target in pairwise([home, *features[1 : len(pairs) + 1]])
    ]
    there, found = forward[0], {}
    back = _unshifted(backward[0], shift) if lesson.masks_occlusions else None
    returning = back.flow if back else None
    if lesson.wants("cycle"):
        scales = (zip(*(walk.transitions for walk in walks), strict=True) for walks in (forward, backward))
        found["cycle"] = torch.stack(
            [
                random_walk.cycle_loss(out, returns, shift / (32 >> level))
                for level, (out, returns) in enumerate(zip(*scales, strict=True))
            ]
        ).mean()
    if lesson.wants("flow_smoothness"):
        found["flow_smoothness"] = torch.stack(
            [smoothness_loss(step.flow, plain[0]) for step in there.transitions]
        ).mean()
    if lesson.wants("feature"):
        found["feature"] = random_walk.feature_loss(*pairs[0], there, back)
    if lesson.wants("census"):
        found["census"] = random_walk.census_loss(plain[0], plain[1], there.flow, returning)
    if lesson.wants("coarse_census"):
        found["coarse_census"] = random_walk.coarse_census_loss(plain[0], plain[1], there, back)
    if lesson.wants("boundary"):
        cropped = model.walk(random_walk.inner(features[0]), random_walk.inner(features[1]), fine, regress)
        found["boundary"] = random_walk.boundary_loss(cropped.flow, there.flow, returning)
    return found


def _unshifted(walk: WalkEstimate, shift: Tensor) -> WalkEstimate:
    """The flows to the first frame, from those to its copy that is moved by `shift` pixels."""
    steps = [step._replace(flow=step.flow - shift / (32 >> level)) for level, step in enumerate(walk.transitions)]
    return WalkEstimate(walk.flow - shift / 4, walk.confidence, steps)
