"""One picture of a whole result: masks, depth and flow, beside a view from above."""

import cv2
import numpy as np

from ..arrays import Array
from ..perception.result import Result
from .colours import BACKGROUND, colour_disparity, colour_flow
from .overlay import draw_overlay, write
from .top_view import draw_top_view

_GAP = 6
_TOP_VIEW_WIDTH = 420


def draw_dashboard(result: Result) -> Array:
    camera = result.camera
    width = min(1088, round(camera.width / camera.height * 300) * 2)
    height = round(width * camera.height / camera.width / 4) * 4
    half = (width - _GAP) // 2, height // 2

    def fitted(picture: Array, size: tuple[int, int], title: str) -> Array:
        panel = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
        write(panel, title, (0, 0), 0.42)
        return panel

    flow = np.where(np.isnan(result.scene_flow), result.flow, result.scene_flow)
    depth = colour_disparity(result.disparity, camera.width / 14)
    board = np.empty((height + half[1] + 3 * _GAP, width + _TOP_VIEW_WIDTH + 3 * _GAP, 3), np.uint8)
    board[:] = np.floor_divide(BACKGROUND, 2)
    above = draw_top_view(result, _TOP_VIEW_WIDTH, len(board) - 2 * _GAP)
    for panel, x, y in (
        (fitted(draw_overlay(result), (width, height), "Masks, ids and speed over the ground"), 0, 0),
        (fitted(depth, half, "Depth"), 0, height + _GAP),
        (fitted(colour_flow(flow, camera.width / 30), half, "Flow"), width - half[0], height + _GAP),
        (fitted(above, above.shape[1::-1], "From above: arrows show the next second"), width + _GAP, 0),
    ):
        board[_GAP + y : _GAP + y + len(panel), _GAP + x : _GAP + x + panel.shape[1]] = panel
    return board
