"""A search over every motion along the ground, for an object that is too fast or too hidden for the walk."""

import warp as wp

from ...kernels import RAMP, RUN, Run, block_argmin, block_sum
from ..geometry.algebra import NEAREST, Pinhole, project
from ..geometry.alignment import Problem
from ..geometry.detail import Detail, pixel
from ..geometry.points import Point

_POINTS = 96  # counting each eye
_ALONG_STEPS, _MOST_SHIFTS = 5, 70  # to each side
_WORST = 6.0  # of band-passed brightness


@wp.func
def search_shift(
    camera: Pinhole, detail: Detail, points: wp.array[Point], problem: Problem, axes: wp.mat33, reach: float, lane: int
) -> wp.vec3:
    """The shift under which the points look most like the half-size detail of the problem's frame.

    `axes` are the ground's, and `reach` bounds each component in metres.
    """
    step = 2.0 * problem.pivot[2] / camera.fx  # metres across the view that make one cell
    shifts = wp.min(int(reach / step), _MOST_SHIFTS)
    runs, best, lowest = 2 * shifts // RUN + 1, wp.vec3(), float(wp.inf)
    for trial in range(lane, (2 * _ALONG_STEPS + 1) * runs, wp.block_dim()):
        ahead = axes[2] * (float(trial // runs - _ALONG_STEPS) * reach / float(_ALONG_STEPS))
        sideways, costs = wp.min(RAMP + Run(float(trial % runs * RUN - shifts)), Run(float(shifts))), Run()
        for n in range(0, 2 * problem.points, 2 * (problem.points // _POINTS) + 1):  # an odd stride takes both eyes
            point, eye = points[n // 2], n % 2
            seen, image = wp.transform_point(problem.view, point.position + ahead), detail.coarse[problem.slot, eye]
            place, misses = project(camera, seen), Run(_WORST)
            row, middle = 0.5 * place[1] + 0.5, 0.5 * (place[0] - float(eye) * (place[2] - point.bias)) + 0.5
            columns = Run(middle) + sideways * (problem.pivot[2] / wp.max(seen[2], NEAREST))
            if row >= 0.0 and row < float(image.shape[0]):
                for i in range(RUN):
                    if columns[i] >= 0.0 and columns[i] < float(image.shape[1]):
                        misses[i] = wp.abs(pixel(image, int(row), int(columns[i])) - point.brightness[2 + eye])
            costs += wp.min(misses, Run(_WORST))
        if wp.min(costs) < lowest:
            best, lowest = ahead + axes[0] * (sideways[int(wp.argmin(costs))] * step), wp.min(costs)
    return block_sum(wp.where(block_argmin(lowest, lane) == lane, best, wp.vec3()))
