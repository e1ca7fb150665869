"""Runs a checkpoint as PyTorch CUDA graphs, to time the networks on a GPU that has no TensorRT."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from flowwalk_ros.arrays import Array
from flowwalk_ros.engines.interface import Buffer, Engine
from flowwalk_ros.engines.models import Graph

from .export import Signature, layout, signatures
from .networks.model import Model


class TorchBackend:
    """On a CPU it runs the same code eagerly, which is how it is tested without a GPU."""

    name = "pytorch"

    def __init__(self, checkpoint: str, device: str):
        self._device, model = torch.device(device), Model.load(checkpoint).requires_grad_(False)
        on_gpu = self._device.type == "cuda"
        self._model = model.to(self._device, torch.float16 if on_gpu else torch.float32)
        where = f"CUDA graphs, not TensorRT, {torch.cuda.get_device_name()}" if on_gpu else "eager, on the CPU"
        self.description = f"PyTorch {torch.__version__}, {where}"

    def load(self, graphs: Mapping[str, Graph]) -> dict[str, Engine]:
        return {
            name: _TorchEngine(self._model, signatures()[graph.path.stem], graph, self._device)
            for name, graph in graphs.items()
        }


class _TorchBuffer:
    def __init__(self, tensor: Tensor):
        self.tensor = tensor

    def write(self, values: Array) -> None:
        self.tensor.copy_(torch.from_numpy(np.array(values)).reshape(self.tensor.shape))

    def read(self) -> Array:
        return self.tensor.to("cpu", torch.float32, copy=True).numpy()


class _TorchEngine:
    def __init__(self, model: Model, signature: Signature, graph: Graph, device: torch.device):
        self._model, self._compute, self.inputs, self.outputs = (
            model,
            signature.compute,
            tuple(graph.shapes),
            graph.outputs,
        )
        half = next(model.parameters()).dtype
        self._examples = {
            name: torch.ones(shape, dtype=half if layout(name)[1] == torch.float16 else layout(name)[1], device=device)
            for name, shape in graph.shapes.items()
        }
        self._examples |= self._compute(model, self._examples)  # also the warm-up that a capture needs
        self._graphs: dict[tuple[_TorchBuffer, ...], torch.cuda.CUDAGraph] = {}

    def allocate(self, name: str) -> Buffer:
        return _TorchBuffer(torch.zeros_like(self._examples[name]))

    def run(self, buffers: Mapping[str, Buffer]) -> None:
        bound = {name: buffer for name in self._examples if isinstance(buffer := buffers[name], _TorchBuffer)}

        def compute() -> None:
            for name, values in self._compute(self._model, {name: bound[name].tensor for name in self.inputs}).items():
                bound[name].tensor.copy_(values)

        key = tuple(bound.values())
        if not key[0].tensor.is_cuda:
            compute()
            return
        if key not in self._graphs:
            self._graphs[key] = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graphs[key]):
                compute()
        self._graphs[key].replay()
