"""Losses against labels, exact or weak. A NaN label is no label.

The matching scores are supervised directly at every scale, which converges far sooner than a loss
on the final output alone.
"""

import torch
from torch import Tensor
from torch.nn import functional

from ..networks import stereo
from ..networks.blocks import pixel_grid
from ..networks.stereo import StereoEstimate
from ..networks.walk import WalkEstimate

_COVERED = 0.95  # the share of errors that the spread is to exceed


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    weights = weights.expand_as(values)
    return (values * weights).sum() / (weights.sum() + 1e-6)


def length(vectors: Tensor) -> Tensor:
    """The length of (B, C, H, W) vectors, with a finite gradient at zero."""
    return ((vectors * vectors).sum(1, keepdim=True) + 1e-4).sqrt()


def labels_on(labels: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
    """Labels at the cell centres of a coarser map, and 1 where there is one."""
    factor = labels.shape[-1] // grid.shape[-1]
    if factor > 1:
        middle = (factor // 2 - 1, factor // 2)
        labels = torch.stack([labels[..., y::factor, x::factor] for y in middle for x in middle]).nanmean(0)
    return labels.nan_to_num(), labels[:, :1].isfinite().float()


def stereo_loss(estimate: StereoEstimate, disparity: Tensor, outline_weight: float = 0) -> Tensor:
    """`disparity` is in pixels, at stride 2. Outlines and thin things are few pixels, so they may count for more."""
    width = 2 * disparity.shape[-1]
    total = disparity.new_zeros(())
    farthest = -functional.max_pool2d(-disparity.nan_to_num(1e4), 5, 1, 2)
    weights_by_cell = 1 + outline_weight * (disparity - farthest > 3).float()

    def weighted_labels(grid: Tensor) -> tuple[Tensor, Tensor]:
        truth, known = labels_on(disparity, grid)
        return truth, known * labels_on(weights_by_cell, grid)[0]

    for logits, weight in (
        (estimate.scores.float() / stereo.TEMPERATURE, 0.2),
        (estimate.volume.band().float() / stereo.TEMPERATURE, 0.2),
        (estimate.logits, 0.7),
    ):
        truth, known = weighted_labels(logits)
        bins, shares = _straddle(truth * logits.shape[-1] / width, logits.shape[1])
        total = total + weight * weighted_mean(_surprise(logits, bins, shares), known)
    weights = [0.3, *[0.5 / (len(estimate.stages) - 1)] * (len(estimate.stages) - 1), 1.0]
    for field, weight in zip([*estimate.stages, estimate.disparity], weights, strict=True):
        truth, known = weighted_labels(field)
        total = total + weight * weighted_mean(_robust(field * width / field.shape[-1] - truth), known)
    truth, known = labels_on(disparity, estimate.confidence)
    return total + 0.3 * _confidence_loss(estimate.confidence, 4 * estimate.stages[-1], truth, known)


def spread_loss(estimate: StereoEstimate, disparity: Tensor) -> Tensor:
    """The pinball loss, whose minimum is a quantile whatever the errors' tails. Unsure pixels are not published."""
    truth, known = labels_on(disparity, estimate.disparity)
    spread, confidence = (
        functional.interpolate(part, scale_factor=2.0) for part in (estimate.spread, estimate.confidence)
    )
    excess = length(2 * estimate.disparity.detach() - truth).log() - spread
    return weighted_mean(excess * (_COVERED - (excess < 0).float()), known * (confidence > 0))


def too_near_loss(confidence: Tensor, too_near: Tensor) -> Tensor:
    """Whatever matches something nearer than the least range is a false match. `too_near` is 1 there."""
    return (functional.softplus(confidence) * labels_on(too_near.float(), confidence)[0]).mean()


def flow_loss(estimate: WalkEstimate, flow: Tensor) -> Tensor:
    """`flow` is in pixels, at stride 4."""
    truth, known = labels_on(flow, estimate.flow)
    total = weighted_mean(_robust(4 * estimate.flow - truth), known * (0.3 + 0.7 * stays(truth / 4)))
    for level, transition in enumerate(estimate.transitions):
        stride = 32 >> level
        truth, known = labels_on(flow, transition.flow)
        inside = stays(truth / stride)
        error = _robust((transition.flow * stride - truth) * 8 / max(stride, 8))
        total = total + 0.6 * weighted_mean(error, known * (0.3 + 0.7 * inside))

        window = round(transition.logits.shape[1] ** 0.5)
        offset = truth / stride - transition.base + window // 2
        (x, across), (y, down) = (_straddle(axis, window) for axis in offset.split(1, 1))
        bins, shares = y[:, :, None] * window + x[:, None], down[:, :, None] * across[:, None]
        surprise = _surprise(transition.logits, bins.flatten(1, 2), shares.flatten(1, 2))
        total = total + 0.15 * weighted_mean(surprise, known * inside)
        if stride == 8:
            total = total + 0.2 * _confidence_loss(estimate.confidence, 8 * transition.flow, truth, known)
    return total


def _robust(error: Tensor) -> Tensor:
    """Nearly logarithmic, so that a gross error does not outweigh many near misses."""
    size = length(error)
    return size.log1p() + 0.01 * size


def _straddle(position: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The two of `count` bins around each position, and their shares of it, as (B, 2, H, W)."""
    low = position.floor().clamp(0, count - 2)
    bins = torch.cat([low, low + 1], 1)
    return bins.long(), (1 - (bins - position).abs()).clamp(min=0)


def _surprise(logits: Tensor, bins: Tensor, shares: Tensor) -> Tensor:
    """Cross-entropy against a distribution given by its few `bins` and their `shares`."""
    log_probability = logits.permute(0, 2, 3, 1).log_softmax(-1).permute(0, 3, 1, 2)
    return -(log_probability.gather(1, bins) * shares).sum(1, keepdim=True)


def stays(flow: Tensor) -> Tensor:
    """1 where `flow`, in cells of its own grid, ends inside that grid."""
    x, y = (pixel_grid(flow) + flow + 0.5).split(1, 1)
    return ((x > 0) & (x < flow.shape[3]) & (y > 0) & (y < flow.shape[2])).float()


def _confidence_loss(logits: Tensor, estimate: Tensor, truth: Tensor, known: Tensor) -> Tensor:
    right = length(estimate.detach() - truth) < (0.04 * length(truth)).clamp(min=2)
    return weighted_mean(functional.binary_cross_entropy_with_logits(logits, right.float(), reduction="none"), known)
