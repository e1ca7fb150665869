"""Runs a checkpoint in PyTorch between the kernels, to time the whole step on a GPU that has no TensorRT."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
import warp as wp
from torch import Tensor

from flowwalk_ros.engines.cuda import CudaDevice
from flowwalk_ros.engines.device import Device, Step, Work
from flowwalk_ros.engines.interface import Buffers, Engine
from flowwalk_ros.engines.models import Graph

from .export import layout, signatures
from .networks.model import Model


class _TorchCudaDevice(CudaDevice):
    """PyTorch must begin a capture itself, to give its temporary tensors a place that lasts."""

    def run(self, work: Work) -> None:
        with torch.cuda.stream(wp.stream_to_torch(self.stream)):
            super().run(work)

    def capture(self, work: Work) -> Step:
        self.run(work)
        self.wait()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=wp.stream_to_torch(self.stream)):
            self.run(work)
        return partial(self._replay, graph, work)

    def _replay(self, graph: Any, _: Work) -> None:
        self.run([graph.replay])


class TorchBackend:
    """On a CPU it runs the same code eagerly, which is how it is tested without a GPU."""

    name = "pytorch"
    fallback: str | None = None

    def __init__(self, checkpoint: str, device: str):
        on_gpu, model = device == "cuda", Model.load(checkpoint).requires_grad_(False)
        self.device = _TorchCudaDevice() if on_gpu else Device()
        self._model = model.to(device, torch.float16 if on_gpu else torch.float32)
        where = f"CUDA graphs, not TensorRT, {torch.cuda.get_device_name()}" if on_gpu else "eager, on the CPU"
        self.description = f"PyTorch {torch.__version__}, {where}"

    def load(self, graphs: Mapping[str, Graph]) -> dict[str, Engine]:
        return {name: _TorchEngine(self._model, graph) for name, graph in graphs.items()}


class _TorchEngine:
    def __init__(self, model: Model, graph: Graph):
        self._compute = partial(signatures()[graph.path.stem].compute, model)
        self.inputs, self.outputs, weight = tuple(graph.shapes), graph.outputs, next(model.parameters())
        types = {name: weight.dtype if layout(name)[1] == torch.float16 else layout(name)[1] for name in self.inputs}
        self._examples = {name: weight.new_ones(shape, dtype=types[name]) for name, shape in graph.shapes.items()}
        self._examples |= self._compute(self._examples)

    def layout(self, name: str) -> tuple[tuple[int, ...], Any]:
        return tuple(self._examples[name].shape), wp.dtype_from_torch(self._examples[name].dtype)

    def bind(self, buffers: Buffers) -> Step:
        tensors = {name: wp.to_torch(buffers[name]).view_as(example) for name, example in self._examples.items()}
        return partial(self._run, tensors)

    def _run(self, tensors: dict[str, Tensor]) -> None:
        for name, values in self._compute({name: tensors[name] for name in self.inputs}).items():
            tensors[name].copy_(values)
