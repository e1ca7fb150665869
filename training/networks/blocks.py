"""Layers that the networks share.

Convolutions and correlations run in whatever precision the weights have. Coordinates, flow and
disparity are always float32, because half precision is off by 0.15 px at KITTI's width.
"""

from collections.abc import Callable
from functools import partial
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional


class Conv(nn.Conv2d):
    """A size-preserving convolution that casts its input to the precision of its weights."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, dilation: int = 1):
        super().__init__(inputs, outputs, kernel, stride, dilation * (kernel // 2), dilation)

    def forward(self, input: Tensor) -> Tensor:
        automatic = any(map(torch.is_autocast_enabled, ("cpu", "cuda")))  # a cast here would then cost two copies
        return super().forward(input if automatic else input.to(self.weight.dtype))


def layer(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    """Convolution and ReLU, scaled so that deep stacks need no normalisation layers."""
    conv = Conv(inputs, outputs, kernel, stride, dilation)
    nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
    return nn.Sequential(conv, nn.ReLU())


def readout(inputs: int, outputs: int, kernel: int = 3) -> Conv:
    """A last layer that starts near zero, so that training begins from plain matching."""
    conv = Conv(inputs, outputs, kernel)
    for parameter in conv.parameters():
        nn.init.normal_(parameter, std=1e-3)
    return conv


class Residual(nn.Module):
    def __init__(self, channels: int, dilation: int = 1):
        super().__init__()
        self.conv = Conv(channels, channels, dilation=dilation)

    def forward(self, features: Tensor) -> Tensor:
        return functional.relu(features + self.conv(features))


class Merge(nn.Module):
    """Adds a coarser map's context to a finer one."""

    def __init__(self, coarse: int, fine: int):
        super().__init__()
        self.project = Conv(coarse, fine, 1)

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        return fine + functional.interpolate(self.project(coarse), scale_factor=2.0)


def join(*maps: Tensor) -> Tensor:
    """Concatenate channels, in the precision of the first map."""
    return torch.cat([part.to(maps[0].dtype) for part in maps], 1)


def double(field: Tensor) -> Tensor:
    """A displacement field on a grid twice as fine, in that grid's cells."""
    return 2 * functional.interpolate(field, scale_factor=2.0, mode="bilinear")


def convex_double(field: Tensor, logits: Tensor) -> Tensor:
    """Like `double`, but each new cell is a learned mix of its four nearest old ones: edges stay sharp.

    `logits` has 16 channels on the old grid: 4 neighbours for each of 4 new cells.
    """
    weights = functional.pixel_shuffle(logits.float(), 2).softmax(1)
    wide = functional.interpolate(functional.pad(field, (1, 1, 1, 1), mode="replicate"), scale_factor=2.0)
    spans = (slice(1, -3), slice(3, -1))
    corners = [wide[:, :, rows, columns] for rows in spans for columns in spans]
    mixed = [weights[:, index : index + 1] * corner for index, corner in enumerate(corners)]
    return 2 * (mixed[0] + mixed[1] + mixed[2] + mixed[3])


def pooled(field: Tensor, pool: Callable[..., Tensor], side: int) -> Tensor:
    """A square pooling of a map of one channel, as two along one axis.

    The other axis stands in for the channels, over which alone the runtimes use vector instructions.
    """
    down = pool(field.permute(0, 3, 2, 1), (side, 1), padding=(side // 2, 0))
    return pool(down.permute(0, 2, 1, 3), (side, 1), padding=(side // 2, 0)).permute(0, 3, 1, 2)


def smoothed(field: Tensor) -> Tensor:
    """The mean over 3x3 cells of a map of one channel."""
    return pooled(field, partial(functional.avg_pool2d, stride=1, count_include_pad=False), 3)


def pixel_grid(like: Tensor) -> Tensor:
    """The x and y of every cell of a map, as (1, 2, H, W)."""
    rows = torch.arange(like.shape[2], device=like.device, dtype=torch.float32)
    columns = torch.arange(like.shape[3], device=like.device, dtype=torch.float32)
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"))[None]


def last_pixel(image: Tensor) -> Tensor:
    """The highest x and y, as (1, 2, 1, 1)."""
    return torch.stack([image.new_full((1, 1, 1), side - 1, dtype=torch.float32) for side in image.shape[:1:-1]], 1)


def sample(source: Tensor, positions: Tensor, padding: str = "zeros") -> Tensor:
    """Bilinear values of `source` at `positions` (B, 2, h, w), given in its own cells."""
    x = (positions[:, :1] + 0.5) * 2 / source.shape[3] - 1
    y = (positions[:, 1:] + 0.5) * 2 / source.shape[2] - 1
    grid = torch.cat([x, y], 1).permute(0, 2, 3, 1)
    return functional.grid_sample(source.float(), grid, padding_mode=padding, align_corners=False)


def sample_descriptors(source: Tensor, positions: Tensor, border: bool) -> Tensor:
    """As `sample`, with zeros or else the `border` outside, but with the channels last: (B, h, w, C).

    A runtime fetches a cell's many channels at once this way, where its own sampling would reorder the whole map.
    """
    batch, channels, height, width = source.shape
    cells, (x, y) = source.permute(0, 2, 3, 1).reshape(-1, channels), positions.unbind(1)
    first = torch.arange(batch, device=source.device, dtype=torch.float32).view(-1, 1, 1) * height
    total = positions.new_zeros(())
    for row, column in product((y.floor(), y.floor() + 1), (x.floor(), x.floor() + 1)):
        inside = row.clamp(0, height - 1), column.clamp(0, width - 1)
        weight = (1 - (y - row).abs()) * (1 - (x - column).abs())
        weight = weight if border else weight * ((inside[0] == row) & (inside[1] == column))
        index = (first + inside[0]).long() * width + inside[1].long()
        total = total + cells.index_select(0, index.flatten()).float() * weight.reshape(-1, 1)
    return total.view(batch, -1, x.shape[2], channels)


def warp(source: Tensor, flow: Tensor, padding: str = "zeros") -> Tensor:
    """`source` as seen from the grid on which `flow` is given."""
    return sample(source, pixel_grid(flow) + flow, padding)
