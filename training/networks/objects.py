"""The per-box head (Cao et al., 2019): what in a box is the object, what moves, and its 3D flow.

It looks at the four views where depth and the camera's motion say that a still point would be. Its
cues are relative to the box and free of units, so that what it learns on renders holds on real rigs.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from flowwalk_ros.engines.models import CROP_MARGIN, CROP_SIDE

from .blocks import Merge, Residual, join, layer, readout, sample, sample_descriptors
from .geometry import moved, project, unproject

_FARTHEST = 0.3  # pixels of disparity


class Views(NamedTuple):
    """Two stereo pairs and what the other networks made of them. Lengths are in the image's pixels."""

    image: Tensor  # (B, 1, H, W)
    left: Tensor  # descriptors at stride 8, like the next three
    right: Tensor
    other_left: Tensor
    other_right: Tensor
    disparity: Tensor  # at stride 2, like the next
    other_disparity: Tensor
    confidence: Tensor  # of `disparity`, as a probability at stride 4
    flow: Tensor  # to the other frame, at stride 4
    intrinsics: Tensor  # (B, 5): fx, fy, cx, cy, focal length times baseline
    motion: Tensor  # (B, 4, 4): other_from_reference
    available: Tensor  # (B, 3): 1 where there is depth, flow, and the camera's motion


class ObjectEstimate(NamedTuple):
    """Each is (B N, C, CROP_SIDE, CROP_SIDE), over a box and its margin."""

    mask: Tensor  # logit
    moving: Tensor  # logit of the paper's M
    flow: Tensor  # the paper's F: metres from the reference time to the other, in the reference's axes


def crop_pixels(boxes: Tensor, side: int = CROP_SIDE, margin: float = CROP_MARGIN) -> Tensor:
    """The image pixel of each cell of each box's crop: (B, N, 4) to (B, 2, N, side²)."""
    steps = (torch.arange(side, device=boxes.device, dtype=torch.float32) + 0.5) / side
    steps = steps * (1 + 2 * margin) - margin
    cells = torch.stack(torch.meshgrid(steps, steps, indexing="xy")).reshape(1, 2, 1, -1)
    low, high = boxes.transpose(1, 2)[..., None].chunk(2, 1)
    return low - 0.5 + (high - low) * cells


def per_box(cells: Tensor, side: int = CROP_SIDE) -> Tensor:
    """(B, C, N, side²) to a batch of crops, (B N, C, side, side)."""
    return cells.transpose(1, 2).reshape(-1, cells.shape[1], side, side)


def read(source: Tensor, pixels: Tensor, stride: int) -> Tensor:
    """A map of the given stride at image pixels."""
    return sample(source, (pixels + 0.5) / stride - 0.5, "border")


class ObjectHead(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.at32 = layer(22, 16)
        self.down16 = layer(16, 29, stride=2)
        self.at16 = Residual(32)
        self.at8 = nn.Sequential(layer(32, 48, stride=2), Residual(48))
        self.at4 = nn.Sequential(layer(48, 64, stride=2), Residual(64), Residual(64))
        self.up8, self.mix8 = Merge(64, 48), Residual(48)
        self.up16, self.mix16 = Merge(48, 32), Residual(32)
        self.up32, self.mix32 = Merge(32, 16), Residual(16)
        self.answer = readout(16, 6, 1)

    def forward(self, views: Views, boxes: Tensor) -> ObjectEstimate:
        """`boxes` is (B, N, 4): x_min, y_min, x_max, y_max."""
        cues, measured = _cues(views, boxes)
        at32 = self.at32(per_box(cues))
        at16 = self.at16(join(self.down16(at32), per_box(_agreement(views, boxes) * 2, CROP_SIDE // 2)))
        at8 = self.at8(at16)
        at16 = self.mix16(self.up16(self.mix8(self.up8(self.at4(at8), at8)), at16))
        answer = self.answer(self.mix32(self.up32(at16, at32))).float()
        mask, moving, trust, step = answer.split([1, 1, 1, 3], 1)

        # Single matches are noisy, so the flow is their trusted mean plus a correction for each cell.
        weights = (trust * 2).flatten(2).softmax(2)
        mean = (weights * per_box(measured).flatten(2)).sum(2)[..., None, None]
        return ObjectEstimate(mask * 3, moving * 3, mean + step * 0.1)


def _if_still(views: Views, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The disparity and point at `pixels`, and a still point's x, y and disparity in the other frame."""
    disparity = read(views.disparity, pixels, 2).clamp(min=_FARTHEST)
    points = unproject(pixels, disparity, views.intrinsics)
    return disparity, points, project(moved(points, views.motion), views.intrinsics)


def _cues(views: Views, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The head's input, and the 3D flow that the walk and stereo imply."""
    _, fy, _, cy, _ = views.intrinsics[..., None, None].split(1, 1)
    has_depth, has_flow, has_motion = views.available[..., None, None].split(1, 1)
    low, high = boxes.transpose(1, 2)[..., None].chunk(2, 1)
    width, height = (high - low).split(1, 1)
    size = (width * height).sqrt()
    pixels, middle = crop_pixels(boxes), crop_pixels(boxes, 7, -0.1)

    disparity, points, still = _if_still(views, pixels)
    anchor = _dominant(read(views.disparity, middle, 2).clamp(min=_FARTHEST))
    behind = (anchor / disparity - 1) * fy / size  # in object sizes
    above = ((pixels[:, 1:] - cy) * anchor / disparity - (high[:, 1:] - cy)) / height

    flow = read(views.flow, pixels, 4)
    arrival = read(views.other_disparity, pixels + flow, 2).clamp(min=_FARTHEST)
    measured = moved(unproject(pixels + flow, arrival, views.intrinsics), views.motion, inverse=True) - points
    unexplained = torch.cat([pixels + flow, arrival], 1) - still

    brightness = read(views.image, pixels, 1)
    brightness = brightness - brightness.mean(3, keepdim=True)
    uniform = [(width / height).log(), (size / 60).log(), (anchor / 20).log() * has_depth]
    cues = [
        *(cue.tanh() * has_depth for cue in (behind, behind * 0.25, above * 2, (disparity - anchor) * 0.5)),
        read(views.confidence, pixels, 4) * has_depth,
        *((unexplained * gain).tanh() * has_motion for gain in (0.6, 0.08)),
        ((flow - read(views.flow, middle, 4).mean(3, keepdim=True)) * 0.3).tanh() * has_flow,
        brightness / (brightness.abs().mean(3, keepdim=True) * 1.5 + 3),
        (2 * pixels + 1 - low - high) / (high - low),
        *(cue.expand_as(brightness) for cue in (*uniform, has_depth, has_flow, has_motion)),
    ]
    return torch.cat(cues, 1), measured.clamp(-8, 8) * has_motion


def _dominant(disparity: Tensor) -> Tensor:
    """The most common value along the last axis."""
    samples = disparity.log()
    distances = (samples[..., None] - samples[..., None, :]) / 0.08
    density = (-distances * distances).exp().sum(4)
    return (density.softmax(3) * samples).sum(3, keepdim=True).exp()


def _agreement(views: Views, boxes: Tensor) -> Tensor:
    """How well each of the three other views matches the reference if nothing moves."""

    def in_both(place: Tensor, disparity: Tensor, left: Tensor, right: Tensor) -> list[Tensor]:
        views = (left, place), (right, torch.cat([place[:, :1] - disparity, place[:, 1:]], 1))
        return [sample_descriptors(view, (at + 0.5) / 8 - 0.5, border=True) for view, at in views]

    has_depth, _, has_motion = views.available[..., None, None].split(1, 1)
    pixels = crop_pixels(boxes, CROP_SIDE // 2)
    disparity, _, still = _if_still(views, pixels)
    reference, right = in_both(pixels, disparity, views.left, views.right)
    others = [right, *in_both(still[:, :2], still[:, 2:], views.other_left, views.other_right)]
    gates = has_depth, has_motion, has_motion
    return torch.cat([(reference * other).sum(3)[:, None] * gate for other, gate in zip(others, gates, strict=True)], 1)
