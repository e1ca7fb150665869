"""Losses that need only images: likeness after warping, and smoothness. Brightness runs from 0 to 255."""

import torch
from torch import Tensor
from torch.nn import functional

from ..networks.blocks import pixel_grid, warp
from .labels import length, stays, weighted_mean

_SSIM_SHARE = 0.85
_EDGE = 0.08  # lambda, per level of brightness


def photometric_error(first: Tensor, second: Tensor) -> Tensor:
    """Cao et al.: a (1 - SSIM) / 2 + (1 - a) L1, for each pixel."""
    x, y = first / 255, second / 255
    mx, my, xx, yy, xy = _mean(torch.cat([x, y, x * x, y * y, x * y], 1)).split(1, 1)
    luminance = (2 * mx * my + 1e-4) / (mx * mx + my * my + 1e-4)
    structure = (2 * (xy - mx * my) + 9e-4) / (xx + yy - mx * mx - my * my + 9e-4)
    return _SSIM_SHARE * (1 - luminance * structure) / 2 + (1 - _SSIM_SHARE) * (x - y).abs()


def census_error(first: Tensor, second: Tensor) -> Tensor:
    """The share of a pixel's eight neighbours whose order of brightness differs, made smooth."""

    def signs(image: Tensor) -> Tensor:
        padded, (height, width) = functional.pad(image, (1, 1, 1, 1), mode="replicate"), image.shape[2:]
        around = [padded[..., y : y + height, x : x + width] for y in range(3) for x in range(3) if (x, y) != (1, 1)]
        steps = torch.cat(around, 1) - image
        return steps * (steps * steps + 4).rsqrt()

    squared = (signs(first) - signs(second)) ** 2
    return (squared / (squared + 0.3)).mean(1, keepdim=True)


def stereo_photometric_loss(left: Tensor, right: Tensor, disparity: Tensor) -> Tensor:
    """The right image warped to the left, where the right camera can see. All three share a grid."""
    flow = torch.cat([-disparity, torch.zeros_like(disparity)], 1)
    with torch.no_grad():
        # A pixel is hidden if one to its right lands well to its left.
        landing = pixel_grid(flow)[:, :1] - disparity
        seen = stays(flow) * (landing < landing.flip(3).cummin(3).values.flip(3) + 1)
    return weighted_mean(photometric_error(left, warp(right, flow, "border")), seen)


def volume_photometric_loss(left: Tensor, right: Tensor, logits: Tensor) -> Tensor:
    """The error expected under a distribution over whole disparities, on its own coarse grid.

    A warp's gradient reaches only a pixel or two. This one reaches the whole range, so it can start from nothing.
    """
    left, right = (functional.adaptive_avg_pool2d(image, (logits.shape[2], logits.shape[3])) for image in (left, right))
    padded, width = functional.pad(right, (logits.shape[1], 0, 0, 0), mode="replicate"), logits.shape[3]
    shifted = [padded[..., logits.shape[1] - shift :][..., :width] for shift in range(logits.shape[1])]
    errors = photometric_error(left.repeat(len(shifted), 1, 1, 1), torch.cat(shifted)).chunk(len(shifted))
    return (logits.softmax(1) * _mean(torch.cat(errors, 1))).sum(1).mean()


def smoothness_loss(field: Tensor, image: Tensor) -> Tensor:
    """The second derivative of `field`, except across the edges of `image`, which may be on a finer grid."""
    guide = functional.adaptive_avg_pool2d(image, (field.shape[2], field.shape[3]))
    total = field.new_zeros(())
    for axis in (2, 3):
        if field.shape[axis] > 2:
            steps = guide.diff(dim=axis).abs()
            edges = steps.narrow(axis, 0, steps.shape[axis] - 1).maximum(steps.narrow(axis, 1, steps.shape[axis] - 1))
            total = total + (length(field.diff(2, axis)) * (-_EDGE * edges).exp()).mean()
    return total


def _mean(maps: Tensor) -> Tensor:
    return functional.avg_pool2d(maps, 3, 1, 1, count_include_pad=False)
