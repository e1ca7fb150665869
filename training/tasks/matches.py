"""Stereo and flow on crops of a pair and a neighbouring frame."""

import numpy as np
import torch
from torch import Tensor

from ..data.corpus import Corpus
from ..data.crops import MATCHED, Example, match_crop, veiled
from ..data.weak_labels import without_hollows
from ..data.weather import harsh
from ..losses.descriptors import hinge_sd_loss
from ..losses.labels import flow_loss, spread_loss, stereo_loss, too_near_loss
from ..losses.photometric import smoothness_loss, stereo_photometric_loss, volume_photometric_loss
from ..networks.encoder import Features
from ..networks.model import Model
from .task import Batch, Lesson


def draw(corpus: Corpus, lesson: Lesson, rng: np.random.Generator) -> Example:
    real = rng.uniform() < lesson.stage.real_share
    crop = match_crop(corpus.real(rng) if real else corpus.render(rng, MATCHED), lesson.stage.crop, rng)
    if real and lesson.stage.drop_hollows:
        crop["disparity"][0] = without_hollows(crop["disparity"][0])
    if lesson.stage.harsh_share and rng.uniform() < lesson.stage.harsh_share:
        return harsh(crop, rng)
    return veiled(crop, rng) if lesson.stage.veiled_share and rng.uniform() < lesson.stage.veiled_share else crop


def losses(model: Model, batch: Batch, lesson: Lesson) -> dict[str, Tensor]:
    views = ("left", "right", "other") if lesson.wants("flow", "descriptor") else ("left", "right")
    left, right, *others = model.encode(*(batch[view] for view in views))
    found = {}
    if lesson.wants("stereo", "spread", "photometric", "depth_smoothness", "too_near"):
        stereo = model.stereo(left, right, lesson.quality.stereo_passes)
        if lesson.wants("stereo"):
            found["stereo"] = stereo_loss(stereo, batch["disparity"], lesson.stage.outline_weight)
        if lesson.wants("spread"):
            found["spread"] = spread_loss(stereo, batch["disparity"])
        if lesson.wants("too_near"):
            found["too_near"] = too_near_loss(stereo.confidence, batch["too_near"])
        if lesson.wants("photometric"):
            pair = batch["plain_left"].float(), batch["plain_right"].float()
            found["photometric"] = stereo_photometric_loss(*pair, stereo.disparity) + volume_photometric_loss(
                *pair, stereo.logits
            )
        if lesson.wants("depth_smoothness"):
            found["depth_smoothness"] = smoothness_loss(stereo.disparity, batch["plain_left"].float())
    if lesson.wants("flow"):
        found["flow"] = flow_loss(model.walk(left, others[0], lesson.quality.fine_walk), batch["flow"])
    if lesson.wants("descriptor"):
        found["descriptor"] = _descriptor_loss(left, others[0], batch["flow"], lesson)
    if lesson.wants("stereo_descriptor"):
        disparity = batch["disparity"][..., ::2, ::2]
        found["stereo_descriptor"] = _descriptor_loss(left, right, torch.cat([-disparity, 0 * disparity], 1), lesson)
    return found


def _descriptor_loss(source: Features, target: Features, flow: Tensor, lesson: Lesson) -> Tensor:
    levels = (source.stride4, target.stride4), (source.stride8, target.stride8)
    fine, coarse = (hinge_sd_loss(*pair, flow, lesson.stage.negatives, lesson.pace) for pair in levels)
    return (fine + coarse) / 2
