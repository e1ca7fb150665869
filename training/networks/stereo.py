"""Disparity: search and aggregate at stride 8, then choose among a few hypotheses at stride 4."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from flowwalk_ros.engines.models import MAX_DISPARITY

from .blocks import Merge, Residual, convex_double, double, join, layer, pooled, readout, smoothed
from .encoder import Features

TEMPERATURE = 0.08
_BINS = MAX_DISPARITY // 8
_REACH = 2  # cells to each side of the current disparity at stride 4


class StereoEstimate(NamedTuple):
    disparity: Tensor  # (B, 1, H/2, W/2), in cells of that grid
    confidence: Tensor  # (B, 1, H/4, W/4), the logit of "this disparity is right"
    spread: Tensor  # on that grid, the logarithm of the error in pixels that 95 % of confident disparities stay within
    scores: Tensor  # (B, bins, H/8, W/8), plain matching
    logits: Tensor  # the same after aggregation
    volume: "RowVolume"  # plain matching at stride 4
    stages: list[Tensor]  # earlier disparities, each in cells of its own grid


class RowVolume:
    """Similarity of each left cell to the right cells up to `reach` before it.

    It is one matrix product per tile of a row. A cell's band lies skewed inside its tile's
    product, and is read from there without being copied out.
    """

    def __init__(self, left: Tensor, right: Tensor, reach: int, tile: int):
        batch, channels, height, width = left.shape
        self.reach, self.tile = reach, tile
        tiles = left.permute(0, 2, 3, 1).reshape(-1, tile, channels)
        padded = functional.pad(right.permute(0, 2, 3, 1), (0, 0, reach, 0))
        padded = padded.reshape(batch * height, -1, tile * channels)
        starts = torch.arange(width // tile, device=left.device)[:, None]
        windows = padded.index_select(1, (starts + torch.arange(reach // tile + 1, device=left.device)).flatten())
        products = tiles @ windows.reshape(-1, reach + tile, channels).transpose(1, 2)
        self.products = products.reshape(batch, height, width, reach + tile)

    def band(self) -> Tensor:
        """Similarity at each whole disparity below `reach`, as (B, reach, H, W)."""
        batch, height, width, span = self.products.shape
        cell = torch.arange(self.tile, device=self.products.device)[:, None]
        index = cell * (span + 1) + self.reach - torch.arange(self.reach, device=cell.device)
        band = self.products.reshape(-1, self.tile * span).index_select(1, index.flatten())
        return band.reshape(batch, height, width, self.reach).permute(0, 3, 1, 2)

    def at(self, disparities: Tensor) -> Tensor:
        """Similarity at fractional `disparities` (B, K, H, W), in the same shape."""
        batch, height, width, span = self.products.shape
        cell = torch.arange(batch * height * width, device=disparities.device).view(batch, 1, height, width)
        bounded = disparities.clamp(0, self.reach - 1)
        whole = bounded.floor()
        index = (cell * span + cell % self.tile + self.reach - whole.long()).flatten()
        flat = self.products.float().flatten()
        below, above = (flat.index_select(0, at).view_as(whole) for at in (index, index - 1))
        return below + (above - below) * (bounded - whole)


class Stereo(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.appearance = layer(16, 24, stride=2)
        self.down8 = nn.Sequential(layer(_BINS + 24, 48), Residual(48))
        self.down16 = nn.Sequential(layer(48, 64, stride=2), Residual(64))
        self.down32 = nn.Sequential(layer(64, 96, stride=2), Residual(96), Residual(96, dilation=2))
        self.up16, self.mix16 = Merge(96, 64), Residual(64)
        self.up8, self.mix8 = Merge(64, 48), Residual(48)
        self.aggregate = readout(48, _BINS)
        self.gather = layer(2 * _REACH + 1 + 5 + 16, 32, 1)
        self.up4 = Merge(48, 32)
        self.refine = nn.Sequential(Residual(32), Residual(32, dilation=2))
        self.correct = readout(32, 6, 1)
        self.upsample = readout(32, 16, 1)

    def forward(self, left: Features, right: Features, passes: int) -> StereoEstimate:
        scores = RowVolume(left.stride8, right.stride8, _BINS, 8).band()
        at8 = self.down8(join(scores * 2, self.appearance(left.context)))
        at16 = self.down16(at8)
        at16 = self.mix16(self.up16(self.down32(at16), at16))
        at8 = self.mix8(self.up8(at16, at8))
        logits = self.aggregate(at8).float() * 4 + scores.float() * 4
        stages = [_mode(logits)]

        volume = RowVolume(left.stride4, right.stride4, 2 * _BINS, 16)
        disparity = double(stages[0].detach())
        steps = torch.arange(-_REACH, _REACH + 1, device=disparity.device, dtype=torch.float32).view(1, -1, 1, 1)
        for _ in range(passes):
            # At an edge the answer is the nearer or the farther neighbour, not a small step away.
            disparity = disparity.detach()
            nearer, farther = _widest(disparity) - disparity, -_widest(-disparity) - disparity
            jumps = torch.cat([nearer, farther], 1)
            similarity = volume.at(torch.cat([disparity + steps, disparity + jumps], 1))
            bend = smoothed(disparity) - disparity
            shape = torch.cat([jumps * 0.5, bend * 2], 1).tanh()
            at4 = self.refine(self.up4(at8, self.gather(join(left.context, similarity * 2, shape))))
            choice, step, confidence, spread = self.correct(at4).float().split([3, 1, 1, 1], 1)
            weights = (choice * 2).softmax(1)
            disparity = disparity + weights[:, :1] * nearer + weights[:, 1:2] * farther + step
            stages.append(disparity)
        disparity = convex_double(disparity, self.upsample(at4) * 2)
        return StereoEstimate(disparity, confidence, spread, scores, logits, volume, stages)


def _widest(disparity: Tensor) -> Tensor:
    return pooled(disparity, partial(functional.max_pool2d, stride=1), 5)


def _mode(logits: Tensor) -> Tensor:
    """The mean of the strongest peak alone: the mean of two peaks would lie on neither surface."""
    bins = torch.arange(_BINS, device=logits.device, dtype=torch.float32).view(1, -1, 1, 1)
    highest = logits.amax(1, keepdim=True).detach()
    peak = (bins * (logits >= highest)).amax(1, keepdim=True)  # argmax is 5x slower
    # A softmax written out, since the runtimes reorder the channels for their own, at ten times its cost.
    weights = (logits - highest - 30 * functional.relu((bins - peak).abs() - 1).clamp(max=2)).exp()
    return (weights * bins).sum(1, keepdim=True) / weights.sum(1, keepdim=True)
