"""A score that needs no labels: how well depth and flow rebuild frames that training did not see."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from flowwalk_ros.engines.models import working_size
from flowwalk_ros.perception.rig.images import resized

from .data.store import load_example
from .losses.photometric import census_error
from .networks.blocks import double, warp
from .networks.model import Model

_MOST_FRAMES = 40


@torch.no_grad()
def label_free_score(model: Model, frames: Sequence[Path]) -> dict[str, float]:
    """Mean census error after warping the right image by disparity, and the previous one by flow. Lower is better.

    Every pixel counts, so that a model cannot gain by calling more of them hidden.
    """
    errors: dict[str, list[float]] = {"stereo": [], "flow": []}
    model = model.cpu()
    for folder in frames[:: len(frames) // _MOST_FRAMES + 1]:
        example = load_example(folder)
        size = working_size(example["left"].shape[1], example["left"].shape[0], "fast")
        names = [name for name in ("left", "right", "previous") if name in example]
        images = [torch.from_numpy(resized(np.asarray(example[name]), size))[None, None].float() for name in names]
        features, halves = model.encode(*images), [functional.avg_pool2d(image, 2) for image in images]
        disparity = model.stereo(features[0], features[1], 1).disparity
        flows = {"stereo": torch.cat([-disparity, 0 * disparity], 1)}
        if len(images) > 2:
            flows["flow"] = double(model.walk(features[0], features[2], False).flow)
        for (name, flow), target in zip(flows.items(), halves[1:], strict=True):
            errors[name].append(census_error(halves[0], warp(target, flow, "border")).mean().item())
    return {name: float(np.mean(values)) for name, values in errors.items() if values}
