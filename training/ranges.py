"""Measures the values that go into each convolution, from which a CPU runs it in 8-bit integers."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from flowwalk_ros.engines.models import QUALITIES
from flowwalk_ros.perception.camera import Camera
from flowwalk_ros.perception.rig.images import grey
from flowwalk_ros.street.crowding import crowded
from flowwalk_ros.street.layouts import random_street
from flowwalk_ros.street.textures import procedural_atlas

from .networks.model import Model
from .networks.objects import Views

_CAMERA = Camera(640, 256, 520.0, 520.0, 319.5, 110.0, 0.54)
_SCENES, _SEED = 8, 77


@torch.no_grad()
def input_ranges(model: Model) -> dict[str, list[list[float]]]:
    """By the name of each convolution's weights: the lowest, highest and mean value of each channel, on renders."""
    seen: dict[str, list[Tensor]] = {}

    def note(name: str, _: nn.Module, inputs: tuple[Tensor]) -> None:
        channels = inputs[0].transpose(0, 1).flatten(1)
        seen.setdefault(name, []).append(torch.stack([*channels.aminmax(dim=1), channels.mean(1)]))

    hooks = [
        layer.register_forward_pre_hook(partial(note, f"{name}.weight"))
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Conv2d)
    ]
    for number in range(_SCENES):
        _run(model, np.random.default_rng([_SEED, number]))
    for hook in hooks:
        hook.remove()
    columns = {name: torch.stack(values).double().unbind(1) for name, values in seen.items()}
    return {
        name: torch.stack([low.amin(0), high.amax(0), mean.mean(0)]).round(decimals=3).tolist()
        for name, (low, high, mean) in columns.items()
    }


def _run(model: Model, rng: np.random.Generator) -> None:
    scene = crowded(random_street(_CAMERA, rng, procedural_atlas()), rng)
    now, before = scene.view(0.1), scene.view(0)
    images = [
        torch.from_numpy(grey(image)).float()[None, None] for view in (now, before) for image in (view.left, view.right)
    ]
    features, accurate = model.encode(*images), QUALITIES["accurate"]
    first, second = (model.stereo(*pair, accurate.stereo_passes) for pair in (features[:2], features[2:]))
    flow = model.walk(features[0], features[2], accurate.fine_walk).flow
    motion = np.linalg.inv(before.world_from_camera) @ now.world_from_camera
    boxes = [true.box for true in now.objects if true.detectable] or [(0, 0, _CAMERA.width, _CAMERA.height)]
    for available in ((1, 1, 1), (0, 0, 0)):
        intrinsics, step, flags, corners = (
            torch.tensor(np.array(values, np.float32))[None]
            for values in (_CAMERA.intrinsics, motion, available, boxes)
        )
        maps = 2 * first.disparity, 2 * second.disparity, first.confidence.sigmoid(), 4 * flow
        model.objects(
            Views._make([images[0], *(view.stride8 for view in features), *maps, intrinsics, step, flags]), corners
        )
