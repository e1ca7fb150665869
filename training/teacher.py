"""Masks from boxes, by SAM 2.1 (Ravi et al., 2024; Apache-2.0). They are model-labelled, for training."""

import os
from functools import cache
from typing import Any

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import numpy as np
import torch
from torch.nn import functional
from transformers import Sam2Model

from flowwalk_ros.arrays import Array
from flowwalk_ros.errors import FlowwalkError

from .precision import has_bfloat16

_MODEL = "facebook/sam2.1-hiera-tiny"
_SIDE = 1024  # of the square that it takes
_MEAN, _SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@torch.no_grad()
def teach_masks(image: Array, boxes: Array) -> Array:
    """For each pixel of a grey image, the number from 1 of the box whose object is there, or 0."""
    model, (height, width) = _model(), image.shape
    square = functional.interpolate(torch.tensor(image)[None, None] / 255, (_SIDE, _SIDE), mode="bilinear")
    pixels = (square - torch.tensor(_MEAN).view(1, 3, 1, 1)) / torch.tensor(_SPREAD).view(1, 3, 1, 1)
    prompts = torch.tensor(boxes * _SIDE / np.array([width, height] * 2), dtype=torch.float32)[None]
    with torch.autocast(model.device.type, torch.bfloat16, has_bfloat16()):
        features = model.get_image_embeddings(pixels.to(model.device))
    found = model(
        image_embeddings=[level.float() for level in features],
        input_boxes=prompts.to(model.device),
        multimask_output=False,
    )
    logits = functional.interpolate(found.pred_masks[0], (height, width), mode="bilinear")[:, 0]
    return np.asarray(functional.pad(logits, (0, 0, 0, 0, 1, 0)).argmax(0).cpu().numpy(), np.uint16)


@cache
def _model() -> Any:
    try:
        model = Sam2Model.from_pretrained(_MODEL)
    except OSError as error:
        raise FlowwalkError(f"{_MODEL} could not be downloaded: {str(error).splitlines()[0]}") from None
    return model.to("cuda" if torch.cuda.is_available() else "cpu").eval()
