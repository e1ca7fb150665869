"""The CPU back end, on OpenVINO."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import openvino
from openvino import opset13
from openvino.utils import replace_node

from ..arrays import Array
from ..errors import EngineError
from .interface import Buffer, Engine
from .models import Graph


class CpuBackend:
    """Runs the graphs' half-precision parts in bf16 where the processor has it, unless `exact` is set."""

    name = "cpu"

    def __init__(self, exact: bool = False):
        self._core = openvino.Core()
        bf16 = not exact and "BF16" in self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self._half = "bf16" if bf16 else "f32"
        processor = self._core.get_property("CPU", "FULL_DEVICE_NAME").strip()
        self.description = f"OpenVINO {openvino.__version__.split('-')[0]}, {self._half}, {processor}"

    def load(self, graphs: Mapping[str, Graph]) -> dict[str, Engine]:
        with ThreadPoolExecutor() as pool:
            return dict(zip(graphs, pool.map(self._compile, graphs.values()), strict=True))

    def _compile(self, graph: Graph) -> Engine:
        try:
            model = self._core.read_model(graph.path.read_bytes())
            model.reshape({name: list(shape) for name, shape in graph.shapes.items()})
            _retype_half(model, self._half)
            # Only this mode keeps the graph's own types. The default would round coordinates to bf16 too.
            settings = {"EXECUTION_MODE_HINT": "ACCURACY", "ENABLE_CPU_PINNING": False}
            return _CpuEngine(self._core.compile_model(model, "CPU", settings), graph)
        except RuntimeError as error:
            raise EngineError(f"OpenVINO cannot load {graph.path}: {error}") from None


def _retype_half(model: Any, name: str) -> None:
    element = getattr(openvino.Type, name)
    for node in model.get_ordered_ops():
        if node.get_output_element_type(0) != openvino.Type.f16:
            continue
        if node.get_type_name() == "Parameter":
            node.set_element_type(element)
        elif node.get_type_name() == "Constant":
            replace_node(node, opset13.constant(node.data.astype(np.float32), element))
        elif node.get_type_name() == "Convert":
            node.set_attribute("destination_type", name)
    model.validate_nodes_and_infer_types()


class _CpuBuffer:
    def __init__(self, tensor: Any):
        self.tensor = tensor
        self._bf16 = tensor.element_type == openvino.Type.bf16
        self._values: Array = tensor.data.view(np.uint16) if self._bf16 else tensor.data
        self._values[...] = 0

    # NumPy has no bf16. It is the upper half of a float32.
    def write(self, values: Array) -> None:
        values = np.reshape(values, self._values.shape)
        self._values[...] = values.astype(np.float32).view(np.uint32) >> 16 if self._bf16 else values

    def read(self) -> Array:
        if self._bf16:
            return np.left_shift(self._values, 16, dtype=np.uint32).view(np.float32)
        return self._values.copy()


class _CpuEngine:
    def __init__(self, compiled: Any, graph: Graph):
        self._compiled, self.inputs, self.outputs = compiled, tuple(graph.shapes), graph.outputs
        self._ports = {name: compiled.input(name) for name in self.inputs}
        self._ports |= {name: compiled.output(name) for name in self.outputs}
        self._requests: dict[tuple[_CpuBuffer, ...], Any] = {}

    def allocate(self, name: str) -> Buffer:
        return _CpuBuffer(openvino.Tensor(self._ports[name].element_type, self._ports[name].shape))

    def run(self, buffers: Mapping[str, Any]) -> None:
        bound = tuple(buffers[name] for name in self._ports)
        if bound not in self._requests:
            self._requests[bound] = self._compiled.create_infer_request()
            for port, buffer in zip(self._ports.values(), bound, strict=True):
                self._requests[bound].set_tensor(port, buffer.tensor)
        try:
            self._requests[bound].infer(share_outputs=True)
        except RuntimeError as error:
            raise EngineError(f"OpenVINO failed: {error}") from None
