"""One pyramid of unit-length descriptors per image, for every later stage."""

from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional

from .blocks import Conv, Merge, Residual, join, layer, smoothed


class Features(NamedTuple):
    """Descriptors at strides 4 to 32, and unnormalised appearance at stride 4, which shows edges."""

    context: Tensor
    stride4: Tensor
    stride8: Tensor
    stride16: Tensor
    stride32: Tensor


CHANNELS = {"context": 16, "stride4": 16, "stride8": 32, "stride16": 32, "stride32": 32}


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down4 = nn.Sequential(layer(17, 32), Residual(32))
        self.down8 = nn.Sequential(layer(32, 48, stride=2), Residual(48))
        self.down16 = nn.Sequential(layer(48, 64, stride=2), Residual(64))
        self.down32 = nn.Sequential(layer(64, 64, stride=2), Residual(64))
        self.up16, self.up8 = Merge(64, 64), Merge(64, 48)
        self.context = Conv(32, CHANNELS["context"], 1)
        self.describe = nn.ModuleList([Conv(32, 16, 1), Conv(48, 32), Conv(64, 32), Conv(64, 32)])

    def forward(self, image: Tensor) -> Features:
        """`image` is brightness from 0 to 255, (B, 1, H, W), with H and W multiples of 64."""
        cells = functional.pixel_unshuffle(image.float(), 4)
        # Local contrast normalisation: exposure and shadows then hardly change a descriptor.
        mean = smoothed(cells.mean(1, keepdim=True))
        detail = cells - mean
        detail = detail / (smoothed(detail.abs().mean(1, keepdim=True)) + 4)
        at4 = self.down4(join(detail, mean / 128 - 1))
        at8 = self.down8(at4)
        at16 = self.down16(at8)
        at32 = self.down32(at16)
        at16 = self.up16(at32, at16)
        levels = (at4, self.up8(at16, at8), at16, at32)
        descriptors = [_unit(describe(level)) for describe, level in zip(self.describe, levels, strict=True)]
        return Features(self.context(at4), *descriptors)


def _unit(descriptors: Tensor) -> Tensor:
    wide = descriptors.float()
    return (wide * ((wide * wide).sum(1, keepdim=True) + 1e-6).rsqrt()).to(descriptors.dtype)
