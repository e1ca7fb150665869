"""Full-size maps. Each is made on the device from a frame's small ones, and only when someone reads it."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate
from typing import Any
from weakref import ref

import numpy as np
import warp as wp

from ..arrays import Array
from ..engines.device import Device, Work
from ..engines.tensors import write
from ..kernels import RUN, Run, as_bytes, bands, reshaped, windows
from . import map_kernels as kernels
from .geometry.rows import rows_of, shared_out
from .objects.masks import clear, paint
from .objects.records import MOST_TARGETS

_SPREAD_STRIDE, _SIGMAS = 4, 1.96  # the stereo network's spread holds 95 % of the errors
_Recipe = tuple[tuple[str, ...], Work, wp.array]  # what must be made first, the work, and where its result is


@dataclass(frozen=True, eq=False)
class Maps:
    """One frame's small maps, in one block on the device, so that a result stays right while the pipeline moves on."""

    maker: "MapMaker"
    block: wp.array
    spans: dict[str, tuple[int, int]]  # the first byte and the length of each

    def read(self, name: str) -> Array:
        """A small map as it was kept, or one of `MapMaker`'s full-size ones."""
        return self.maker.read(self, name)


class MapMaker:
    """Has buffers of its own, so that another thread may read one frame's maps during the next step."""

    def __init__(self, device: Device, camera: Any, sources: Mapping[str, wp.array]):
        """`sources` are the step's arrays, by the names that the recipes below use."""
        self._device, self._camera, self._shape = device, camera, (round(camera.height), round(camera.width))
        self._small = {name: device.empty(array.shape, array.dtype) for name, array in sources.items()}
        self._bytes = {name: (as_bytes(array), as_bytes(self._small[name])) for name, array in sources.items()}
        self._recipe, self._lock = cache(self._new_recipe), threading.Lock()
        self._loaded: Any = None
        self._made: set[str] = set()

    def keep(self, rows: Mapping[str, int]) -> Maps:
        """Copies the sources: of those in `rows`, only that many rows."""
        lengths = [rows.get(name, len(array)) * array.strides[0] for name, array in self._small.items()]
        spans = dict(zip(self._small, zip(accumulate(lengths, initial=0), lengths, strict=False), strict=True))
        device, block = self._device, self._device.empty(sum(lengths), wp.uint8)
        device.run(
            [partial(device.copy, block, self._bytes[name][0], size, at) for name, (at, size) in spans.items() if size]
        )
        return Maps(self, block, spans)

    def read(self, maps: Maps, name: str) -> Array:
        with self._holding(maps):
            return self._device.fetch(self._make(name))

    def dense_scene_flow(self, maps: Maps, disparity: Array) -> tuple[Array, Array]:
        """From another `disparity` than the known one: the flow, and each point's previous disparity."""
        with self._holding(maps):
            device, claims = self._device, self._make("claims")
            given, earlier, flow = (
                device.empty(self._shape),
                device.empty(self._shape),
                device.empty(self._shape, wp.vec2),
            )
            write(device, given, disparity)
            device.run(self._composing(given, claims, earlier, flow))
            return device.fetch(flow), device.fetch(earlier)

    @contextmanager
    def _holding(self, maps: Maps) -> Iterator[None]:
        with self._lock:
            if self._loaded is None or self._loaded() is not maps:
                copy, spans = self._device.copy, maps.spans.items()
                self._device.run(
                    [partial(copy, self._bytes[name][1], maps.block, size, 0, at) for name, (at, size) in spans if size]
                )
                self._loaded, self._made = ref(maps), set()
            yield

    def _make(self, name: str) -> wp.array:
        if name in self._small:
            return self._small[name]
        needs, work, result = self._recipe(name)
        if name not in self._made:
            for need in needs:
                self._make(need)
            self._device.run(work)
            self._made.add(name)
        return result

    def _new_recipe(self, name: str) -> _Recipe:
        """A map's buffers are allocated when it is first read."""
        device, camera, shape, small = self._device, self._camera, self._shape, self._small
        rows, pixels = rows_of(small["count"]), shape[0] * shape[1]
        if name == "disparity":
            return (), self._enlarging(small["known"], 1.0, result := device.empty(shape)), result
        if name == "flow":
            return (), self._enlarging(small["walk"], -1.0, result := device.empty(shape, wp.vec2)), result
        if name == "claims":
            result = device.empty(shape, int)
            painting = device.blocks(paint, MOST_TARGETS, rows, camera, small["shapes"], small["logits"], result)
            return (), [device.threads(clear, pixels, reshaped(result, (pixels,))), painting], result
        if name == "instances":
            pairs = device.empty((pixels + 1) // 2, int)
            result, claims = reshaped(pairs, shape, wp.uint16), self._recipe("claims")[2]
            naming = device.blocks(kernels.name_pixels, MOST_TARGETS, rows, camera, small["reports"], claims, result)
            return ("claims",), [device.threads(clear, len(pairs), pairs), naming], result
        disparity = self._recipe("disparity")[2]
        if name == "depth":
            result = device.empty(shape)
            flat = (reshaped(array, (pixels,)) for array in (disparity, result))
            return ("disparity",), [device.threads(kernels.divide, pixels, camera.focal_baseline, *flat)], result
        if name == "depth_uncertainty":
            gain, result = shape[1] / (_SPREAD_STRIDE * small["spread"].shape[1]) / _SIGMAS, device.empty(shape)
            flat = (reshaped(array, (pixels,)) for array in (disparity, result))
            converting = device.threads(kernels.depth_errors, pixels, camera.focal_baseline, *flat)
            return ("disparity",), [*self._enlarging(small["spread"], gain, result), converting], result
        claims = self._recipe("claims")[2]
        if name == "scene_flow":
            result = device.empty(shape, wp.vec2)
            return ("disparity", "claims"), self._composing(disparity, claims, device.empty((0, RUN)), result), result
        assert name == "velocity"
        given = (
            camera,
            disparity,
            small["unexplained"],
            claims,
            small["reports"],
            (result := device.empty(shape, wp.vec3)),
        )
        return ("disparity", "claims"), [device.blocks(kernels.velocities, shape[0], *given)], result

    def _enlarging(self, coarse: wp.array, gain: float, full: wp.array) -> Work:
        """Interpolates along rows, and then along columns."""
        device, (height, width), channels = self._device, self._shape, wp.types.type_size(coarse.dtype)
        wide, flat = device.empty((len(coarse), width * channels)), reshaped(full, (height, width * channels), float)
        cells = reshaped(coarse, (*coarse.shape, channels), float)
        return [
            *self._by_rows(kernels.stretch_rows, bands(len(coarse)), cells, wide),
            *self._by_rows(kernels.stretch_columns, height, windows(wide, Run), gain, windows(flat, Run)),
        ]

    def _by_rows(self, kernel: Any, count: int, *arguments: Any) -> Work:
        """Runs a `kernel` that takes `Rows`, with a block for each of `count`."""
        device, total = self._device, self._device.array(np.array([count], np.int32), int)
        return shared_out(device, total, count, lambda size, rows: [device.blocks(kernel, size, rows, *arguments)])

    def _composing(self, disparity: wp.array, claims: wp.array, earlier: wp.array, flow: wp.array) -> Work:
        """The still world's flow, then the walk's where that does not hold, and then each moving object's."""
        device, camera, small, (height, width) = self._device, self._camera, self._small, self._shape
        disparities, walked = (windows(disparity, Run), windows(earlier, Run)), (small["walk"], claims, flow)
        given = camera, small["scene"], *disparities, windows(reshaped(flow, (height, 2 * width), float), Run)
        objects = rows_of(small["count"])
        return [
            *self._by_rows(kernels.still_flow, height, *given),
            device.blocks(kernels.unexplained_flow, len(small["unexplained"]), camera, small["unexplained"], *walked),
            device.blocks(kernels.object_flow, MOST_TARGETS, objects, camera, small["reports"], *disparities, *walked),
        ]
