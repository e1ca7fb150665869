"""The CPU back end, on OpenVINO."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import openvino
import warp as wp
from openvino import opset13
from openvino.utils import replace_node

from ..errors import EngineError
from ..kernels import as_bytes
from .device import CORES, Device, Step
from .interface import Buffers, Engine
from .models import Graph
from .quantisation import quantise, weight_steps

_TYPES = {"u8": wp.uint8, "bf16": wp.bfloat16, "f32": wp.float32}
# Small networks scale badly over threads, so two run at once, on half the cores each: both eyes, then stereo and the
# walk, and then the two halves of a batch of boxes.
_BOXES = 3  # in each half of a batch. Unlike a GPU, a CPU pays for every box, the unused ones included
_TWO_AT_ONCE, _ON_HALF = {"NUM_STREAMS": min(CORES, 2)}, {"INFERENCE_NUM_THREADS": max(CORES // 2, 1)}
_SHARING = {"encoder": _TWO_AT_ONCE, "stereo": _ON_HALF, "walk": _ON_HALF, "objects": _TWO_AT_ONCE}


class CpuBackend:
    """Runs convolutions in int8 where the processor and the models allow, or else half precision in bf16 or float32.

    `precision` asks for one of "int8", "bf16" and "f32", and no faster one is then used.
    """

    name = "cpu"
    fallback: str | None = None

    def __init__(self, precision: str = "int8"):
        self.device, self._core = Device(), openvino.Core()
        capabilities = self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self._weight_steps = weight_steps() if precision == "int8" else 0
        self._half = "bf16" if precision != "f32" and "BF16" in capabilities else "f32"
        self._used = "int8" if self._weight_steps else self._half

    @property
    def description(self) -> str:
        processor = self._core.get_property("CPU", "FULL_DEVICE_NAME").strip()
        return f"OpenVINO {openvino.__version__.split('-')[0]}, {self._used}, {processor}"

    def load(self, graphs: Mapping[str, Graph]) -> dict[str, Engine]:
        with ThreadPoolExecutor() as pool:
            return dict(zip(graphs, pool.map(self._compile, graphs, graphs.values()), strict=True))

    def _compile(self, network: str, graph: Graph) -> Engine:
        try:
            model = self._core.read_model(graph.path.read_bytes())
            model.reshape({name: list(shape) for name, shape in graph.with_boxes(_BOXES).shapes.items()})
            self._used = "int8" if self._weight_steps and graph.ranges else self._half
            # Beside bf16, OpenVINO's integer convolutions are ten times slower.
            _retype_half(model, "f32" if self._used == "int8" else self._half)
            if self._used == "int8":
                quantise(model, graph.ranges, self._weight_steps)
            # Only this mode keeps the graph's own types. The default would round coordinates to bf16 too.
            settings = {"EXECUTION_MODE_HINT": "ACCURACY", "ENABLE_CPU_PINNING": False} | _SHARING.get(network, {})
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


class _CpuEngine:
    def __init__(self, compiled: Any, graph: Graph):
        self._compiled, self.inputs, self.outputs = compiled, tuple(graph.shapes), graph.outputs

    def layout(self, name: str) -> tuple[tuple[int, ...], Any]:
        port = self._port(name)
        return tuple(port.shape), _TYPES[port.element_type.get_type_name()]

    def bind(self, buffers: Buffers) -> Step:
        request = self._compiled.create_infer_request()
        kept = [buffers[name] for name in (*self.inputs, *self.outputs)]
        for name, buffer in zip((*self.inputs, *self.outputs), kept, strict=True):
            port = self._port(name)
            memory = as_bytes(buffer).numpy()
            request.set_tensor(port, openvino.Tensor(memory, port.shape, port.element_type))
        return partial(_infer, request, kept)

    def _port(self, name: str) -> Any:
        return self._compiled.input(name) if name in self.inputs else self._compiled.output(name)


def _infer(request: Any, _: list[wp.array]) -> None:
    """The buffers are passed along because the request holds only their addresses."""
    try:
        request.infer(share_outputs=True)
    except RuntimeError as error:
        raise EngineError(f"OpenVINO failed: {error}") from None
