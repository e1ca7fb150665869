"""Exports DETR ResNet-50 (Carion et al., 2020; Apache-2.0) in the layout that `flowwalk detect` takes."""

import os
import re
import warnings
from pathlib import Path
from typing import Any

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

from flowwalk_ros.errors import FlowwalkError
from flowwalk_ros.files import atomic

from .export import OPSET

_MODEL = "facebook/detr-resnet-50"
_ROAD_USERS = slice(1, 9)  # DETR counts COCO's classes from 1
# The published weights have timm's names for the backbone. Transformers' own ResNet spares that dependency.
_RENAMES = (
    (r"model\.conv1\.", "model.embedder.embedder.convolution."),
    (r"model\.bn1\.", "model.embedder.embedder.normalization."),
    (r"model\.layer(\d)\.(\d+)\.", lambda match: f"model.encoder.stages.{int(match[1]) - 1}.layers.{match[2]}."),
    (r"\.conv(\d)\.", lambda match: f".layer.{int(match[1]) - 1}.convolution."),
    (r"\.bn(\d)\.", lambda match: f".layer.{int(match[1]) - 1}.normalization."),
    (r"downsample\.0", "shortcut.convolution"),
    (r"downsample\.1", "shortcut.normalization"),
)


class _Detector(nn.Module):
    def __init__(self, detr: Any):
        super().__init__()
        self.detr = detr

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = (
            image.new_tensor(values).view(1, 3, 1, 1) for values in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        )
        found = self.detr((image - mean) / spread)
        centre, size = found.pred_boxes.chunk(2, -1)
        return torch.cat([centre - size / 2, centre + size / 2], -1), found.logits.softmax(-1)[..., _ROAD_USERS]


def export_detector(path: Path) -> None:
    weights = {}
    for name, values in load_file(hf_hub_download(_MODEL, "model.safetensors")).items():
        for pattern, replacement in _RENAMES if "backbone" in name else ():
            name = re.sub(pattern, replacement, name)
        if not name.endswith("num_batches_tracked"):
            weights[name] = values
    config = DetrConfig(
        backbone_config=ResNetConfig(out_features=["stage4"]), num_labels=91, attn_implementation="eager"
    )
    detr, loading = DetrForObjectDetection.from_pretrained(
        None, config=config, state_dict=weights, output_loading_info=True
    )
    if loading["missing_keys"]:
        raise FlowwalkError(f"this version of transformers does not take {_MODEL}'s {min(loading['missing_keys'])}")
    with atomic(path) as draft, torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            _Detector(detr).eval(),
            (torch.rand(1, 3, 256, 384),),
            draft,
            input_names=["image"],
            output_names=["boxes", "scores"],
            dynamic_axes={"image": {2: "height", 3: "width"}},
            opset_version=OPSET,
            dynamo=False,
        )
