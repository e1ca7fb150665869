"""The GPU back end: TensorRT engines, built once for each GPU and size, and run as CUDA graphs."""

import hashlib
import logging
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import EngineError
from ..files import atomic, cache_folder
from .cuda import CapturedGraph, DeviceBuffer, Stream
from .interface import Buffer, Engine
from .models import Graph
from .self_check import check, reference_tensors
from .tensorrt_build import build_plan

log = logging.getLogger(__name__)
_CHECKSUM_BYTES = 32


class TensorRtBackend:
    name = "tensorrt"

    def __init__(self, tensorrt: ModuleType, cuda_runtime: ModuleType):
        self._tensorrt, self._stream = tensorrt, Stream(cuda_runtime)
        self._logger = tensorrt.Logger(tensorrt.Logger.WARNING)
        self._runtime = tensorrt.Runtime(self._logger)
        self.description = f"TensorRT {tensorrt.__version__}, {self._stream.device}"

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
                check(engine, references()[name], name)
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
        return _TensorRtEngine(self._tensorrt, self._runtime, self._stream, engine, graph)


class _TensorRtEngine:
    def __init__(self, tensorrt: ModuleType, runtime: Any, stream: Stream, engine: Any, graph: Graph):
        # The runtime has to outlive its engines.
        self._tensorrt, self._runtime, self._stream, self._engine = tensorrt, runtime, stream, engine
        self._context = engine.create_execution_context()
        if self._context is None:
            raise EngineError(f"the GPU has no memory left for {graph.path.name}")
        self.inputs, self.outputs = tuple(graph.shapes), graph.outputs
        for name in self.inputs:
            self._context.set_input_shape(name, graph.shapes[name])
        # A captured graph holds addresses, and frames alternate between two sets of buffers.
        self._graphs: dict[tuple[DeviceBuffer, ...], CapturedGraph] = {}

    def allocate(self, name: str) -> Buffer:
        dtype = self._tensorrt.nptype(self._engine.get_tensor_dtype(name))
        return DeviceBuffer(self._stream, tuple(self._context.get_tensor_shape(name)), dtype)

    def run(self, buffers: Mapping[str, Any]) -> None:
        names = (*self.inputs, *self.outputs)
        bound = tuple(buffers[name] for name in names)
        if bound in self._graphs:
            self._graphs[bound].launch()
            return
        for name, buffer in zip(names, bound, strict=True):
            self._context.set_tensor_address(name, buffer.address)
        self._enqueue()  # this run counts, and also does the set-up that a capture may not contain
        self._stream.call("cudaStreamSynchronize", self._stream.handle)
        self._graphs[bound] = self._stream.capture(self._enqueue)

    def _enqueue(self) -> None:
        if not self._context.execute_async_v3(int(self._stream.handle)):
            raise EngineError("TensorRT failed to run an engine; its own messages are above")
