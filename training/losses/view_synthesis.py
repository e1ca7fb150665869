"""Object motion by view synthesis (Cao et al., 2019): p' ~ K T (D(p) K^-1 p + F(p))."""

import torch
from torch import Tensor
from torch.nn import functional

from flowwalk_ros.engines.models import CROP_MARGIN

from ..networks.blocks import last_pixel, pixel_grid, sample
from ..networks.geometry import moved, project, unproject
from ..networks.objects import ObjectEstimate, Views, crop_pixels, per_box, read
from .labels import weighted_mean
from .photometric import photometric_error, smoothness_loss

_SIDE = 64  # a box is compared at twice the size of the head's answer


def box_intrinsics(intrinsics: Tensor, boxes: Tensor, side: int) -> Tensor:
    """The camera (B N, 5) whose whole image is a box's crop, resized to `side` cells."""
    low, high = boxes.chunk(2, -1)
    corner, zoom = low - CROP_MARGIN * (high - low), side / (1 + 2 * CROP_MARGIN) / (high - low)
    focal, centre, focal_baseline = intrinsics[:, None].split([2, 2, 1], -1)
    parts = [focal * zoom, (centre + 0.5 - corner) * zoom - 0.5, focal_baseline.expand(-1, boxes.shape[1], -1)]
    return torch.cat(parts, -1).flatten(0, 1)


def composed_flow(estimate: ObjectEstimate, boxes: Tensor, pixels: Tensor) -> Tensor:
    """F = sum_j M_j F_j at `pixels` (1, 2, h, w). Where masks overlap, they share."""
    low, high = boxes.flatten(0, 1)[..., None, None].chunk(2, 1)
    places = ((pixels + 0.5 - low) / (high - low) + CROP_MARGIN) / (1 + 2 * CROP_MARGIN) * estimate.flow.shape[-1] - 0.5
    moving = estimate.moving.sigmoid()
    pasted = sample(torch.cat([moving * estimate.flow, moving], 1), places).unflatten(0, boxes.shape[:2]).sum(1)
    return pasted[:, :3] / pasted[:, 3:].clamp(min=1)


def motion_losses(views: Views, other_image: Tensor, boxes: Tensor, estimate: ObjectEstimate) -> dict[str, Tensor]:
    batch, count = boxes.shape[:2]

    def errors(pixels: Tensor, points: Tensor, side: int | None) -> tuple[Tensor, Tensor, Tensor]:
        """Photometric and geometric error of moved `points`, and which of them stay in view."""
        arrival = project(moved(points, views.motion), views.intrinsics)
        place = arrival[:, :2]
        inside = ((place >= 0) & (place <= last_pixel(other_image))).all(1, True)
        # In disparity, where stereo noise is alike at every range. It fixes motion along the ray.
        geometric = (arrival[:, 2:] - read(views.other_disparity, place.detach(), 2)).abs().log1p()
        maps = [read(views.image, pixels, 1), read(other_image, place, 1), geometric, inside.float()]
        here, there, geometric, inside = (per_box(values, side) if side else values for values in maps)
        return photometric_error(here, there), geometric, inside

    # Per box. Moving pixels are so few that a loss on the whole frame alone would learn zero motion.
    pixels = crop_pixels(boxes, _SIDE)
    flow, mask = (
        functional.interpolate(part, (_SIDE, _SIDE), mode="bilinear") for part in (estimate.flow, estimate.mask)
    )
    disparity = per_box(read(views.disparity, pixels, 2), _SIDE).clamp(min=0.3)
    points = unproject(pixel_grid(flow), disparity, box_intrinsics(views.intrinsics, boxes, _SIDE)) + flow
    box_error, box_geometric, inside = errors(pixels, points.view(batch, count, 3, -1).transpose(1, 2), _SIDE)
    on_object = inside * mask.detach().sigmoid()

    # On the whole frame, through which the masks of what moves learn without labels.
    pixels = pixel_grid(views.disparity) * 2 + 0.5
    points = unproject(pixels, views.disparity.clamp(min=0.3), views.intrinsics) + composed_flow(
        estimate, boxes, pixels
    )
    frame_error, frame_geometric, inside = errors(pixels.expand(batch, -1, -1, -1), points, None)
    return {
        "box_photometric": weighted_mean(box_error, on_object),
        "frame_photometric": weighted_mean(frame_error, inside),
        "geometric": weighted_mean(box_geometric, on_object) + weighted_mean(frame_geometric, inside),
        "motion_smoothness": smoothness_loss(estimate.flow, per_box(read(views.image, crop_pixels(boxes), 1))),
    }
