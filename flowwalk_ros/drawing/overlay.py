"""The camera's image with each object's mask, id and speed."""

import math

import cv2
import numpy as np

from ..arrays import Array
from ..perception.result import ObjectState, Result
from .colours import BACKGROUND, Colour, id_colour

_FONT = cv2.FONT_HERSHEY_DUPLEX
WHITE: Colour = (235, 238, 245)


def rgb(image: Array) -> Array:
    return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB) if image.ndim == 2 else image


def caption(found: ObjectState) -> str:
    name = f"{found.id} {found.label[:24]}"
    return f"{name} {math.hypot(*found.velocity):.1f} m/s" if found.moving and found.velocity is not None else name


def write(
    picture: Array,
    text: str,
    corner: tuple[int, int],
    size: float,
    ink: Colour = WHITE,
    paper: Colour | None = BACKGROUND,
) -> tuple[int, int]:
    """Put `text` with its top left at `corner`, kept inside the picture. Returns the width and height taken."""
    (width, height), pad = cv2.getTextSize(text, _FONT, size, 1)[0], round(9 * size)
    width, height = width + 2 * pad, height + 2 * pad
    x, y = max(min(corner[0], picture.shape[1] - width), 0), max(min(corner[1], picture.shape[0] - height), 0)
    if paper:
        cv2.rectangle(picture, (x, y), (x + width, y + height), paper, -1)
    cv2.putText(picture, text, (x + pad, y + height - pad), _FONT, size, ink, 1, cv2.LINE_AA)
    return width, height


def draw_overlay(result: Result) -> Array:
    """Moving objects are tinted and named in full; the others get an outline and their id."""
    picture, size = rgb(result.image).copy(), max(0.36, result.camera.width / 2700)
    for found in result.objects:
        x0, y0, x1, y1 = map(int, found.box)
        region, mask = picture[y0 : y1 + 1, x0 : x1 + 1], result.instances[y0 : y1 + 1, x0 : x1 + 1] == found.id
        share, colour = 0.42 if found.moving else 0.15, id_colour(found.id)
        region[mask] = region[mask] * (1 - share) + np.multiply(colour, share)
        outlines = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=(x0, y0))[
            0
        ]
        cv2.drawContours(picture, outlines, -1, colour, 1, cv2.LINE_AA)

    taken: list[tuple[int, int, int]] = []
    line = round(42 * size)
    for found in sorted(result.objects, key=lambda found: (not found.moving, -found.box[3])):
        text, colour = caption(found) if found.moving is not False else str(found.id), id_colour(found.id)
        x, y, width = (
            int(found.box[0]),
            int(found.box[1]) - line - 2,
            cv2.getTextSize(text, _FONT, size, 1)[0][0] + line // 2,
        )
        x = min(x, picture.shape[1] - width)
        while y > line and any(x < right and left < x + width and abs(y - top) <= line for left, right, top in taken):
            y -= 4
        taken.append((x, x + width, y))
        cv2.line(picture, (int(found.box[0]), y + line), (int(found.box[0]), int(found.box[1])), colour, 1)
        write(picture, text, (x, y), size, *((BACKGROUND, colour) if found.moving else (colour, BACKGROUND)))
    return picture
