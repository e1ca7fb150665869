"""Colours for maps and ids. All pictures are RGB, and unknown values are dark."""

import colorsys

import cv2
import numpy as np

from ..arrays import Array

Colour = tuple[int, int, int]
BACKGROUND: Colour = (18, 20, 26)
_TURBO = cv2.applyColorMap(np.arange(256, dtype=np.uint8)[:, None], cv2.COLORMAP_TURBO)[..., ::-1].copy()
_TURBO[0] = BACKGROUND


def id_colour(number: int) -> Colour:
    """Steps of the golden angle keep neighbouring ids far apart in hue."""
    red, green, blue = colorsys.hsv_to_rgb(number * 0.618034 % 1, 0.68, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def colour_disparity(disparity: Array, largest: float = 96) -> Array:
    """Near is red and far is blue."""
    level = np.nan_to_num(np.sqrt(np.clip(disparity / largest, 0, 1)) * 254 + 1)
    return cv2.applyColorMap(level.astype(np.uint8), _TURBO)


def colour_flow(flow: Array, largest: float = 40) -> Array:
    """Hue is direction and saturation is length; still is white."""
    size, angle = cv2.cartToPolar(*cv2.split(cv2.patchNaNs(flow.astype(np.float32), 0)))
    saturation, value = np.sqrt(np.minimum(size / largest, 1)) * 255, np.where(np.isnan(flow[..., 0]), 20, 250)
    planes = [plane.astype(np.uint8) for plane in (angle * (90 / np.pi), saturation, value)]
    return cv2.cvtColor(cv2.merge(planes), cv2.COLOR_HSV2RGB)
