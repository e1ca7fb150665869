"""The scene from above: what stands on the road, and each object's box, trail and velocity."""

import math

import cv2
import numpy as np

from ..arrays import Array
from ..perception.result import Result
from .colours import BACKGROUND, id_colour
from .overlay import WHITE, rgb, write

_GRID, _DIM = (44, 49, 61), (125, 133, 150)
_SUBPIXEL = 4


def draw_top_view(result: Result, width: int, height: int) -> Array:
    camera, axes = result.camera, result.ground.axes
    reach = min(max(round(camera.focal_baseline / 70) * 10, 20), 50)  # about where disparity falls to 7 pixels
    picture = np.empty((height, width, 3), np.uint8)
    picture[:] = BACKGROUND
    scale, origin = min(height - 40, 1.25 * width) / reach, np.array([width / 2, height - 26])

    def pixels(points: Array) -> Array:
        return np.asarray(origin + (points @ axes.T)[..., ::2] * (scale, -scale))

    def fixed(points: Array) -> Array:
        return np.asarray((pixels(points).clip(-1e4, 1e4) * 2**_SUBPIXEL).astype(np.int32))

    for distance in range(reach // 5, reach + 1, reach // 5):
        cv2.circle(picture, origin.astype(int).tolist(), round(distance * scale), _GRID, 1, cv2.LINE_AA)

    points = camera.unproject(camera.pixels()[::2, ::2], result.depth[::2, ::2]).reshape(-1, 3)
    colours = rgb(result.image)[::2, ::2].reshape(-1, 3)
    above = (result.ground.height if result.ground.seen else 1.5) - points @ axes[1]
    x, y = pixels(points).T
    shown = (x >= 0) & (x < width) & (y >= 0) & (y < height) & (above < 2.6) & (result.instances[::2, ::2].ravel() == 0)
    for layer, gain, lift in ((shown & (above < 0.3), 0.35, 22), (shown & (above >= 0.3), 0.6, 70)):
        picture[y[layer].astype(int), x[layer].astype(int)] = colours[layer] * gain + lift
    for distance in range(reach // 5, reach + 1, reach // 5):
        write(
            picture, f"{distance} m", (round(origin[0]) - 22, round(origin[1] - distance * scale) - 8), 0.36, _DIM, None
        )

    for found in result.objects:
        if found.cuboid is None:
            continue
        colour, cuboid = id_colour(found.id), found.cuboid
        signs = np.array([[1, 1], [1, -1], [-1, -1], [-1, 1]])
        outline = fixed(cuboid.centre + (signs * cuboid.size[:2] / 2) @ cuboid.orientation[:, :2].T)
        fill = np.add(np.multiply(colour, 0.5 if found.moving else 0.18), BACKGROUND).tolist()
        if found.moving:
            cv2.polylines(picture, [fixed(result.trails[found.id])], False, fill, 2, cv2.LINE_AA, _SUBPIXEL)
        cv2.fillConvexPoly(picture, outline, fill, cv2.LINE_AA, _SUBPIXEL)
        cv2.polylines(picture, [outline], True, colour, 1, cv2.LINE_AA, _SUBPIXEL)
        text = str(found.id)
        if found.moving and found.velocity is not None:
            start, end = fixed(np.array([cuboid.centre, cuboid.centre + found.velocity])).tolist()
            tip = min(9 * 2**_SUBPIXEL / max(math.dist(start, end), 1), 0.6)
            cv2.arrowedLine(picture, start, end, WHITE, 2, cv2.LINE_AA, _SUBPIXEL, tip)
            text = f"{math.hypot(*found.velocity):.1f}"
        corner = (outline[:, 0].max() >> _SUBPIXEL, round(pixels(cuboid.centre)[1]) - 9)
        if 0 <= corner[0] < width and 0 <= corner[1] < height:
            write(picture, text, corner, 0.42, colour, None)

    cv2.fillConvexPoly(picture, (origin + np.array([[0, -9], [7, 9], [-7, 9]])).astype(np.int32), WHITE, cv2.LINE_AA)
    if result.ego_motion and result.interval:
        speed = math.hypot(*result.ego_motion.previous_from_current[:3, 3]) / result.interval
        write(picture, f"{speed:.1f} m/s", (round(origin[0]) + 10, round(origin[1]) - 8), 0.42, WHITE, None)
    return picture
