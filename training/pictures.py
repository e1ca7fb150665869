"""Puts what the networks make of one fixed example on TensorBoard, now and then."""

from typing import Any

import lightning
import numpy as np
import torch

from flowwalk_ros.drawing.colours import colour_disparity, colour_flow
from flowwalk_ros.perception.rig.images import resized

from .data.crops import Example

_EVERY = 250


class Pictures(lightning.Callback):
    def __init__(self, example: Example):
        self._images = [torch.from_numpy(example[name])[None] for name in ("left", "right", "other")]

    @torch.no_grad()
    def on_train_batch_end(self, trainer: Any, pl_module: Any, *_: Any, **__: Any) -> None:
        if trainer.global_step % _EVERY != 1 or not trainer.is_global_zero:
            return
        model, left = pl_module.model, self._images[0][0, 0].numpy().astype(np.uint8)
        features = model.encode(*(image.to(pl_module.device) for image in self._images))
        disparity = 2 * model.stereo(features[0], features[1], 1).disparity[0, 0]
        flow = 4 * model.walk(features[0], features[2], False).flow[0].permute(1, 2, 0)
        panels = np.dstack([left] * 3), colour_disparity(disparity.cpu().numpy()), colour_flow(flow.cpu().numpy())
        picture = np.vstack([resized(panel, left.shape[::-1]) for panel in panels])
        trainer.logger.experiment.add_image("image, disparity, flow", picture, trainer.global_step, dataformats="HWC")
