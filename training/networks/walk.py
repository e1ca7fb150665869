"""The multiscale random walk (Bian et al., 2022): local transitions, coarse to fine, and a regressor."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .blocks import Merge, Residual, convex_double, double, join, layer, pixel_grid, readout, sample_descriptors
from .encoder import Features

TEMPERATURE = 0.07


class Transition(NamedTuple):
    """One scale of the walk. Displacements are in cells of that scale."""

    base: Tensor  # (B, 2, h, w): the flow by which the target was warped
    logits: Tensor  # (B, window², h, w): their softmax is the paper's A, over the warped target
    expected: Tensor  # `base` plus the expected offset under A: the non-parametric flow
    flow: Tensor  # what the next scale starts from


class WalkEstimate(NamedTuple):
    flow: Tensor  # (B, 2, H/4, W/4), in cells of that grid
    confidence: Tensor  # (B, 1, H/8, W/8), the logit of "this flow is right"
    transitions: list[Transition]


def window_offsets(radius: int, device: torch.device) -> Tensor:
    """The x and y of each position in a square window, row by row, as (2, window²)."""
    steps = torch.arange(-radius, radius + 1, device=device, dtype=torch.float32)
    return torch.stack(torch.meshgrid(steps, steps, indexing="xy")).flatten(1)


def local_similarity(source: Tensor, target: Tensor, radius: int, tile: int) -> Tensor:
    """Dot products of each source cell with the target cells around it, as (B, window², H, W).

    One matrix product per square tile, which is many times faster than a loop over shifts.
    """
    batch, channels, height, width = source.shape
    span, window, device = tile + 2 * radius, 2 * radius + 1, source.device
    tiles = source.permute(0, 2, 3, 1).reshape(-1, tile, width // tile, tile * channels)
    tiles = tiles.transpose(1, 2).reshape(-1, tile * tile, channels)

    def square(side: int, pitch: int) -> Tensor:
        steps = torch.arange(side, device=device)
        return (steps[:, None] * pitch + steps).flatten()

    pitch = width + 2 * radius
    rows = torch.arange(height // tile, device=device)[:, None] * pitch
    corners = (rows + torch.arange(width // tile, device=device)).reshape(-1, 1) * tile
    padded = functional.pad(target.to(source.dtype).permute(0, 2, 3, 1), (0, 0, *[radius] * 4))
    around = padded.reshape(batch, -1, channels).index_select(1, (corners + square(span, pitch)).flatten())
    products = (tiles @ around.reshape(-1, span * span, channels).transpose(1, 2)).flatten(1)

    starts = torch.arange(tile * tile, device=device) * span * span + square(tile, span)
    band = products.index_select(1, (starts[:, None] + square(window, span)).flatten())
    band = band.reshape(batch, height // tile, width // tile, tile, tile * window**2).transpose(2, 3)
    return band.reshape(batch, height, width, window**2).permute(0, 3, 1, 2)


class Scale(nn.Module):
    """The transition at one scale, and the regressor that repairs its flow where matching fails."""

    def __init__(self, radius: int, tile: int, appearance: int, width: int, dilations: tuple[int, ...]):
        super().__init__()
        self.radius, self.tile = radius, tile
        self.gather = layer((2 * radius + 1) ** 2 + appearance + 4, width, 1)
        self.regress = nn.Sequential(*(Residual(width, dilation) for dilation in dilations))
        self.correct = readout(width, 4)

    def match(self, source: Tensor, target: Tensor, base: Tensor) -> tuple[Tensor, Tensor]:
        """Similarities within the window around `base`, and the expected offset from it."""
        warped = sample_descriptors(target, pixel_grid(base) + base, border=False).permute(0, 3, 1, 2)
        similarity = local_similarity(source, warped, self.radius, self.tile)
        probability = (similarity.permute(0, 2, 3, 1).float() / TEMPERATURE).softmax(-1)
        offset = probability @ window_offsets(self.radius, base.device).T
        return similarity, offset.permute(0, 3, 1, 2).float()


class Walk(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.scales = nn.ModuleList(
            [
                Scale(radius=5, tile=2, appearance=32, width=96, dilations=(1, 2, 1)),
                Scale(radius=3, tile=4, appearance=32, width=64, dilations=(1, 2, 4, 1)),
                Scale(radius=2, tile=4, appearance=32, width=48, dilations=(1, 2, 1)),
                Scale(radius=2, tile=4, appearance=16, width=32, dilations=(1, 2)),
            ]
        )
        self.merges = nn.ModuleList([Merge(96, 64), Merge(64, 48), Merge(48, 32)])
        self.upsample = readout(48, 16, 1)

    def forward(self, source: Features, target: Features, fine: bool, regress: bool = True) -> WalkEstimate:
        """Flow from `source` to `target`. Without `fine`, matching ends at stride 8."""
        transitions: list[Transition] = []
        base = torch.zeros_like(source.stride32[:, :2], dtype=torch.float32)
        hidden = confidence = base
        for level in range(4 if fine else 3):
            scale = self.scales[level]
            assert isinstance(scale, Scale)
            similarity, offset = scale.match(source[4 - level], target[4 - level], base)
            flow = expected = base + offset
            if not regress:
                sharpest = (similarity.float() / TEMPERATURE).softmax(1).amax(1, keepdim=True)
                confidence = sharpest.logit(1e-4) if level == 2 else confidence
            else:
                bend = functional.avg_pool2d(base, 3, 1, 1, count_include_pad=False) - base
                appearance = source.context if level == 3 else source[4 - level] * 3
                cues = scale.gather(join(similarity * 2, appearance, offset * 0.5, (bend * 2).tanh()))
                hidden = scale.regress(self.merges[level - 1](hidden, cues) if level else cues)
                step, trust, certainty = scale.correct(hidden).float().split([2, 1, 1], 1)
                flow = base + offset * trust.sigmoid() + step
                confidence = certainty if level == 2 else confidence
            transitions.append(Transition(base, similarity.float() / TEMPERATURE, expected, flow))
            if level < 3:
                sharp = regress and level == 2
                flow = convex_double(flow, self.upsample(hidden) * 2) if sharp else double(flow)
            base = flow.detach()
        return WalkEstimate(flow, confidence, transitions)
