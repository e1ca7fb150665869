"""Moves boxes from one frame to the next along the flow."""

import cv2
import numpy as np

from ..arrays import Array, compiled, inlined


@compiled
def carry_box(box: Array, flow: Array, labels: Array, label: int, width: int, height: int) -> tuple[Array, int]:
    """Where `box` is now, by a shift and zoom fitted to the backward `flow` (h, w, 2), and how many cells told.

    The cells are those that carry `label`; with `label` 0, those that come from the box's middle.
    """
    rows, columns = labels.shape
    centre_x, centre_y, half_x, half_y = (
        (box[0] + box[2]) / 2,
        (box[1] + box[3]) / 2,
        (box[2] - box[0]) / 2,
        (box[3] - box[1]) / 2,
    )
    cell_x, cell_y = width / columns, height / rows
    reach = 1.1 if label else 0.6
    pairs, count = np.empty((rows * columns, 4)), 0
    for row in range(rows):
        for column in range(columns):
            if label and labels[row, column] != label:
                continue
            x, y = (column + 0.5) * cell_x, (row + 0.5) * cell_y
            old_x, old_y = x + flow[row, column, 0] - centre_x, y + flow[row, column, 1] - centre_y
            if abs(old_x) < max(half_x * reach, cell_x * 0.6) and abs(old_y) < max(half_y * reach, cell_y * 0.6):
                pairs[count, 0], pairs[count, 1], pairs[count, 2], pairs[count, 3] = old_x, old_y, x, y
                count += 1
    if not count:
        return box.copy(), 0
    zoom, new_x, new_y = _similarity(pairs[:count])
    return np.array([new_x - zoom * half_x, new_y - zoom * half_y, new_x + zoom * half_x, new_y + zoom * half_y]), count


def find_again(box: Array, near: Array, before: Array, now: Array, reach: int) -> Array:
    """Shift `near` by up to `reach` pixels, to where the grey image `now` shows what `box` held in `before`.

    For things too thin to show in the flow. Only the upper middle is compared: a walker's limbs swing.
    """
    size, (height, width) = box[2:] - box[:2], now.shape
    x0, y0, x1, y1 = np.rint(np.tile(box[:2], 2) + np.tile(size, 2) * (0.3, 0.1, 0.7, 0.55)).astype(int)
    expected = (near[:2] + near[2:] - box[:2] - box[2:]) / 2
    left, top = np.rint(np.add(expected, (x0 - reach, y0 - reach / 4))).astype(int).clip(0)
    window = now[top : top + y1 - y0 + reach // 2, left : left + x1 - x0 + 2 * reach]
    if not (0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height and np.greater(window.shape, (y1 - y0, x1 - x0)).all()):
        return near
    found = cv2.minMaxLoc(cv2.matchTemplate(window, before[y0:y1, x0:x1], cv2.TM_SQDIFF))[2]
    return np.asarray(near + np.tile(np.add(found, (left - x0, top - y0)) - expected, 2))


@inlined
def _similarity(pairs: Array) -> tuple[float, float, float]:
    """The zoom and shift from each pair's first point to its second, with outliers weighted down."""
    zoom, shift_x, shift_y = 1.0, 0.0, 0.0
    for tolerance in (1e4, 8.0, 3.0, 2.0):
        total, spread, product = 1e-30, 0.0, 0.0
        old_x = old_y = new_x = new_y = 0.0
        for n in range(len(pairs)):
            a, b, x, y = pairs[n, 0], pairs[n, 1], pairs[n, 2], pairs[n, 3]
            weight = 1 / (1 + ((zoom * a + shift_x - x) ** 2 + (zoom * b + shift_y - y) ** 2) / tolerance**2)
            total, spread, product = (
                total + weight,
                spread + weight * (a * a + b * b),
                product + weight * (a * x + b * y),
            )
            old_x, old_y, new_x, new_y = old_x + weight * a, old_y + weight * b, new_x + weight * x, new_y + weight * y
        # A few cells cannot show a zoom, so it is drawn towards 1.
        zoom = (product - (old_x * new_x + old_y * new_y) / total + 300) / (
            spread - (old_x**2 + old_y**2) / total + 300
        )
        zoom = min(max(zoom, 0.6), 1.6)
        shift_x, shift_y = (new_x - zoom * old_x) / total, (new_y - zoom * old_y) / total
    return zoom, shift_x, shift_y
