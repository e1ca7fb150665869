"""The GPU back end: TensorRT engines, built once for each GPU and size, and queued on Warp's stream."""

import hashlib
import logging
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import warp as wp

from ..errors import EngineError
from ..files import atomic, cache_folder
from .cuda import CudaDevice
from .device import Device, Step
from .interface import Buffers, Engine
from .models import Graph
from .self_check import check, reference_tensors
from .tensorrt_build import build_plan, created

log = logging.getLogger(__name__)
_CHECKSUM_BYTES = 32


class TensorRtBackend:
    name = "tensorrt"
    fallback: str | None = None

    def __init__(self, device: CudaDevice, tensorrt: ModuleType):
        self._tensorrt, self._gpu = tensorrt, device
        self.device: Device = device
        self._logger = tensorrt.Logger(tensorrt.Logger.WARNING)
        self._runtime = created(tensorrt.Runtime, self._logger)
        self.description = f"TensorRT {tensorrt.__version__}, {device.description}"

    def load(self, graphs: Mapping[str, Graph]) -> dict[str, Engine]:
        references = cache(partial(reference_tensors, graphs))
        engines: dict[str, Engine] = {}
        for name, graph in graphs.items():
            path = self._cache_path(graph)
            engine = self._cached(path, graph)
            if engine is None:
                log.info("Building the %s engine. This happens once, and can take minutes", name)
                plan = build_plan(self._tensorrt, self._logger, graph)
                engine = self._engine(plan, graph)
                check(self.device, engine, references()[name], name)
                with atomic(path) as draft:
                    draft.write_bytes(hashlib.sha256(plan).digest() + plan)
            engines[name] = engine
        return engines

    def _cache_path(self, graph: Graph) -> Path:
        key = hashlib.sha256(repr((graph.digest, graph.shapes, self.description)).encode()).hexdigest()
        return cache_folder() / "engines" / f"{graph.path.stem}-{key[:24]}.engine"

    def _cached(self, path: Path, graph: Graph) -> Engine | None:
        if not path.exists():
            return None
        stored = path.read_bytes()
        checksum, plan = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        try:
            if hashlib.sha256(plan).digest() != checksum:
                raise EngineError("it is damaged")
            return self._engine(plan, graph)
        except EngineError as error:
            log.warning("Not using %s: %s", path, error)
            return None

    def _engine(self, plan: bytes, graph: Graph) -> Engine:
        engine = self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            raise EngineError(f"TensorRT cannot load its engine for {graph.path.name}")
        return _TensorRtEngine(self._tensorrt, self._runtime, self._gpu, engine, graph)


class _TensorRtEngine:
    def __init__(self, tensorrt: ModuleType, runtime: Any, device: CudaDevice, engine: Any, graph: Graph):
        # The runtime has to outlive its engines.
        self._runtime, self._device, self._engine, self._graph = runtime, device, engine, graph
        self.inputs, self.outputs, context = tuple(graph.shapes), graph.outputs, self._context()
        self._layouts = {
            name: (tuple(context.get_tensor_shape(name)), np.dtype(tensorrt.nptype(engine.get_tensor_dtype(name))))
            for name in (*self.inputs, *self.outputs)
        }

    def layout(self, name: str) -> tuple[tuple[int, ...], Any]:
        shape, dtype = self._layouts[name]
        return shape, wp.dtype_from_numpy(dtype)

    def bind(self, buffers: Buffers) -> Step:
        """A captured graph holds its context's state, so each use gets a context of its own."""
        context, kept = self._context(), [buffers[name] for name in self._layouts]
        for name, buffer in zip(self._layouts, kept, strict=True):
            context.set_tensor_address(name, buffer.ptr)
        return partial(self._enqueue, context, kept)

    def _context(self) -> Any:
        context = self._engine.create_execution_context()
        if context is None:
            raise EngineError(f"the GPU has no memory left for {self._graph.path.name}")
        for name, shape in self._graph.shapes.items():
            context.set_input_shape(name, shape)
        return context

    def _enqueue(self, context: Any, _: list[wp.array]) -> None:
        if not context.execute_async_v3(self._device.stream.cuda_stream):
            raise EngineError("TensorRT failed to run an engine; its own messages are above")
