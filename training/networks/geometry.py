"""Stereo geometry on maps of shape (B, C, H, W). `intrinsics` is (B, 5), as `Camera.intrinsics`."""

import torch
from torch import Tensor


def unproject(pixels: Tensor, disparity: Tensor, intrinsics: Tensor) -> Tensor:
    values = intrinsics[..., None, None]
    depth = values[:, 4:] / disparity
    return torch.cat([(pixels - values[:, 2:4]) / values[:, :2] * depth, depth], 1)


def project(points: Tensor, intrinsics: Tensor) -> Tensor:
    """The x, y and disparity of `points`."""
    values, depth = intrinsics[..., None, None], points[:, 2:].clamp(min=0.1)
    return torch.cat([points[:, :2] / depth * values[:, :2] + values[:, 2:4], values[:, 4:] / depth], 1)


def moved(points: Tensor, motion: Tensor, inverse: bool = False) -> Tensor:
    """Apply (B, 4, 4) transforms. Written without a matrix product, which autocast would round."""
    rotation, shift = motion[:, :3, :3, None, None], motion[:, :3, 3:, None]
    if inverse:
        rotation, points = rotation.transpose(1, 2), points - shift
    x, y, z = (rotation[:, :, axis] * points[:, axis : axis + 1] for axis in range(3))
    return x + y + z if inverse else x + y + z + shift
