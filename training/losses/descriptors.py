"""Interleaved learning of descriptors (Schuster et al., 2017)."""

import math

import torch
from torch import Tensor

from ..networks.blocks import pixel_grid, sample
from .labels import labels_on, length, stays, weighted_mean

_MARGIN = 0.7  # the paper's 100 is for unnormalised descriptors; these are at most 2 apart
_RADIUS = 8.0  # pixels


def negative_offsets(flow: Tensor, stride: int, strategy: str, pace: float | Tensor) -> Tensor:
    """From each true match to its false one, in cells. `flow` is in cells too, and `pace` is the paper's R."""
    centre = torch.zeros_like(flow)
    if strategy != "near":
        drawn = torch.randn_like(flow[:, :1]).exp()
        share = 1 - drawn / drawn.max() - (pace if strategy == "spci" else 0)
        centre = -flow * share.clamp(min=0)  # d = v (1 - X - R), back along the motion
    angle = torch.rand_like(flow[:, :1]) * 2 * math.pi
    reach = max(_RADIUS / stride, 2) * torch.rand_like(angle).sqrt()
    offset = centre + reach * torch.cat([angle.cos(), angle.sin()], 1)
    return offset / length(offset).clamp(max=1)  # never in the true cell


def hinge_sd_loss(source: Tensor, target: Tensor, flow: Tensor, strategy: str, pace: float | Tensor) -> Tensor:
    """On every other cell of two descriptor maps. `flow` is the label at stride 4, in pixels."""
    stride = 4 * flow.shape[-1] // source.shape[-1]
    truth, known = labels_on(flow, source)
    truth = truth / stride
    weights = known * stays(truth)
    anchor, places, truth, weights = (
        part[..., ::2, ::2] for part in (source.float(), pixel_grid(truth) + truth, truth, weights)
    )
    matched = length(anchor - sample(target, places))
    false = length(anchor - sample(target, places + negative_offsets(truth, stride, strategy, pace), "border"))

    def spread(distances: Tensor) -> Tensor:
        return (weighted_mean((distances - weighted_mean(distances, weights)) ** 2, weights) + 1e-6).sqrt()

    return 0.8 * weighted_mean((_MARGIN + matched - false).relu(), weights) + 0.2 * (spread(matched) + spread(false))
