"""The losses of the multiscale contrastive random walk (Bian et al., 2022)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ..networks.blocks import double, pixel_grid, warp
from ..networks.encoder import Features
from ..networks.walk import Transition, WalkEstimate
from .labels import length, stays, weighted_mean
from .photometric import census_error

_LATTICES = 10


def expectation(transition: Transition, values: Tensor) -> Tensor:
    """For a walker in each source cell, the mean of the target's `values` after one step: A times `values`.

    A is never built. It indexes the warped target, so warping `values` alike maps it back to
    absolute positions.
    """
    window = round(transition.logits.shape[1] ** 0.5)
    around = functional.unfold(warp(values, transition.base), window, padding=window // 2)
    probability = transition.logits.softmax(1)
    return (around.view(len(values), -1, *probability.shape[1:]) * probability[:, None]).sum(2)


def cycle_loss(forward: Sequence[Transition], backward: Sequence[Transition], home_shift: Tensor) -> Tensor:
    """Minus the log probability of returning to the start, averaged over every sub-cycle, at one scale.

    `forward[i]` goes from frame i to i + 1, and `backward[i]` returns. `backward[0]` ends on a copy of the
    first frame whose content has moved by `home_shift` (B, 2, 1, 1), in cells. Walkers start on sparse
    lattices, whose points are too far apart for one walker to end at another's home.
    """
    first = forward[0]
    spacing = 2 * round(first.logits.shape[1] ** 0.5) + 2
    grid = pixel_grid(first.base)
    cells = torch.randint(grid[0, 0].numel(), (_LATTICES,), device=grid.device)
    through = grid.flatten(2)[0, :, cells].T[..., None, None]
    starts = ((grid - through) % spacing == 0).all(1).float().expand(len(first.base), -1, -1, -1)
    shift = home_shift.expand_as(first.base)
    total, homeward = first.base.new_zeros(()), warp(starts, -shift)
    for turn, back in enumerate(backward):
        returned = homeward = expectation(back, homeward)
        for step in reversed(forward[: turn + 1]):
            returned = expectation(step, returned)
        total = total + weighted_mean(-(returned + 1e-3).log(), starts * stays(first.flow.detach()) * stays(shift))
    return total / len(backward)


def unoccluded(forward: Tensor, backward: Tensor | None) -> Tensor:
    """1 where the two flows, in cells of their grid, undo each other; everywhere without `backward`."""
    if backward is None:
        return torch.ones_like(forward[:, :1])
    with torch.no_grad():
        returning = warp(backward, forward)
        allowed = 0.05 * (length(forward) ** 2 + length(returning) ** 2) + 0.5
        return stays(forward) * (length(forward + returning) ** 2 < allowed)


def feature_loss(source: Features, target: Features, forward: WalkEstimate, backward: WalkEstimate | None) -> Tensor:
    """The regressor's flow should match embeddings, and stay near the walk's. The embeddings are constants here."""
    total = forward.flow.new_zeros(())
    for level, there in enumerate(forward.transitions):
        back = backward.transitions[level].flow if backward else None
        distance = length(source[4 - level].detach().float() - warp(target[4 - level].detach(), there.flow, "border"))
        tie = length(there.flow - there.expected.detach()).log1p()
        total = total + weighted_mean(distance + 0.3 * tie, unoccluded(there.flow, back))
    return total / len(forward.transitions)


def census_loss(source: Tensor, target: Tensor, forward: Tensor, backward: Tensor | None) -> Tensor:
    """The flows are in their own cells, and the images on a grid twice as fine."""
    seen = functional.interpolate(unoccluded(forward, backward), scale_factor=2.0)
    return weighted_mean(census_error(source, warp(target, double(forward), "border")), seen)


def coarse_census_loss(source: Tensor, target: Tensor, forward: WalkEstimate, backward: WalkEstimate | None) -> Tensor:
    """The same at each scale of the walk. No gradient passes between scales, so each needs a loss of its own."""
    total = forward.flow.new_zeros(())
    for level, there in enumerate(forward.transitions):
        first, second = (functional.avg_pool2d(image, 8 >> level) for image in (source, target))
        total = total + census_loss(first, second, there.flow, backward.transitions[level].flow if backward else None)
    return total / len(forward.transitions)


def inner(features: Features) -> Features:
    """The features without their outer 32 pixels."""
    margins = (level.shape[-1] // features.stride32.shape[-1] for level in features)
    return Features(*(level[..., cut:-cut, cut:-cut] for level, cut in zip(features, margins, strict=True)))


def boundary_loss(cropped: Tensor, forward: Tensor, backward: Tensor | None) -> Tensor:
    """Flow on `inner` features must equal flow on the whole, which teaches motion that leaves the frame."""
    middle = (..., slice(8, -8), slice(8, -8))
    return weighted_mean(
        length(4 * (cropped - forward.detach()[middle])).log1p(), unoccluded(forward, backward)[middle]
    )
