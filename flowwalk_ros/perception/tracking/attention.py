"""Top-k attention over a window of an earlier frame: the K of L_t = K L_s (Bian et al., 2022)."""

from typing import Any

import warp as wp

from ...kernels import RUN, Run

TOP = 10
Scores: Any = wp.types.vector(TOP, wp.float32)
Cells: Any = wp.types.vector(TOP, wp.int32)
NO_MATCH = -9.0  # a score far below that of any two unit vectors
_TEMPERATURE = 0.07
_DISTANCE_COST = 0.15  # at the window's edge: among equal matches, the one that the flow points to wins


@wp.func
def total(values: Run) -> float:
    """By halves, which the compiler can do on whole vectors."""
    sums = Run(values)
    for i in range(RUN // 2):
        sums[i] += sums[i + RUN // 2]
    return ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]))


@wp.func
def window(rows: int, columns: int, place: wp.vec2, radius: int) -> wp.vec4i:
    """The cells around `place`. The upper bounds are exclusive."""
    x, y = wp.clamp(int(place[0] + 0.5), 0, columns - 1), wp.clamp(int(place[1] + 0.5), 0, rows - 1)
    return wp.vec4i(
        wp.max(x - radius, 0), wp.max(y - radius, 0), wp.min(x + radius + 1, columns), wp.min(y + radius + 1, rows)
    )


@wp.func
def keep_best(
    best: Scores,
    found: Cells,
    descriptor: wp.array[Run],
    source: wp.array3d[Run],
    number: int,
    place: wp.vec2,
    radius: int,
) -> tuple[Scores, Cells]:
    """Merges one source's window into the sorted lists. A cell counts through all sources, in order of `number`."""
    scores, cells, bounds = Scores(best), Cells(found), window(source.shape[0], source.shape[1], place, radius)
    for y in range(bounds[1], bounds[3]):
        for x in range(bounds[0], bounds[2]):
            products = Run()
            for part in range(descriptor.shape[0]):
                products += wp.cw_mul(descriptor[part], source[y, x, part])
            score = total(products) - _DISTANCE_COST / float(radius) * wp.length(wp.vec2(float(x), float(y)) - place)
            cell = (number * source.shape[0] + y) * source.shape[1] + x
            for rank in range(TOP):  # an insertion without branches, whose outcomes no processor could predict
                kept, kept_cell, beaten = scores[rank], cells[rank], score > scores[rank]
                scores[rank] = wp.max(score, kept)
                cells[rank] = wp.where(beaten, cell, kept_cell)
                score, cell = wp.min(score, kept), wp.where(beaten, kept_cell, cell)
    return scores, cells


@wp.func
def attention_weights(scores: Scores) -> Scores:
    weights = Scores()
    for rank in range(TOP):
        weights[rank] = wp.exp((scores[rank] - scores[0]) / _TEMPERATURE)
    return weights / wp.dot(weights, Scores(1.0))
