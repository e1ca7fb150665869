"""TensorRT and CUDA, as far as the back end uses them, computing on the CPU.

It is as strict as the real pair where that matters: work runs only when its stream is synchronised,
buffers are raw addresses, a captured graph keeps the addresses that it was captured with, and an
engine must have run once before it is captured.
"""

import ctypes
import enum
import hashlib
import pickle
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx

from flowwalk_ros.engines.cpu import CpuBackend
from flowwalk_ros.engines.models import Graph


class Status(enum.Enum):
    cudaSuccess = 0
    cudaErrorNoDevice = 100
    cudaErrorLaunchFailure = 719


class Cuda:
    cudaError_t, cudaStreamNonBlocking = Status, 1
    cudaStreamCaptureMode = SimpleNamespace(cudaStreamCaptureModeThreadLocal=1)
    cudaMemcpyKind = SimpleNamespace(cudaMemcpyHostToDevice="up", cudaMemcpyDeviceToHost="down")

    def __init__(self, name=b"Double"):
        self.name, self.status = name, Status.cudaSuccess
        self.memory, self.queue, self.capture = {}, [], None
        self.bytes_moved, self.launches, self.allocations = {"up": 0, "down": 0}, 0, 0

    def __getattr__(self, function):
        if not function.startswith("cuda"):
            raise AttributeError(function)
        return lambda *arguments: (self.status, getattr(self, f"_{function[4:]}", lambda *_: 7)(*arguments))

    def enqueue(self, work):
        (self.queue if self.capture is None else self.capture).append(work)

    def _GetDeviceProperties(self, _):
        return SimpleNamespace(name=self.name, major=9, minor=0)

    def _Malloc(self, size):
        block = np.full(size, 0xFF, np.uint8)  # NaN in every float type
        self.memory[block.ctypes.data], self.allocations = block, self.allocations + 1
        return block.ctypes.data

    def _MemsetAsync(self, address, value, size, _):
        self.enqueue(lambda: ctypes.memset(address, value, size))

    def _MemcpyAsync(self, target, source, size, kind, _):
        assert self.capture is None
        assert len(self.memory[target if kind == "up" else source]) == size
        self.bytes_moved[kind] += size
        staged = ctypes.string_at(source, size) if kind == "up" else source
        self.enqueue(lambda: ctypes.memmove(target, staged, size))

    def _StreamSynchronize(self, _):
        assert self.capture is None
        while self.queue:
            self.queue.pop(0)()

    def _StreamBeginCapture(self, *_):
        self.capture = []

    def _StreamEndCapture(self, _):
        captured, self.capture = self.capture, None
        return captured

    def _GraphInstantiate(self, graph, _):
        return tuple(graph)

    def _GraphLaunch(self, graph, _):
        self.launches += 1
        self.queue.extend(graph)


class Context:
    """Also serves as the engine."""

    def __init__(self, library, model, shapes):
        self._library, self._addresses, self._shapes, self._warm = library, {}, {}, False
        graph = onnx.load_from_string(model).graph
        self._types = {
            entry.name: onnx.helper.tensor_dtype_to_np_dtype(entry.type.tensor_type.elem_type)
            for entry in (*graph.input, *graph.output)
        }
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(model)
            self._engine = CpuBackend(exact=True).load(
                {"it": Graph(Path(file.name), "", shapes, tuple(entry.name for entry in graph.output))}
            )["it"]
        self._buffers = {name: self._engine.allocate(name) for name in self._types}

    def create_execution_context(self):
        return self

    def get_tensor_dtype(self, name):
        return self._types[name]

    def set_input_shape(self, name, shape):
        self._shapes[name] = shape

    def get_tensor_shape(self, name):
        assert set(self._shapes) == set(self._engine.inputs)
        return self._buffers[name].read().shape

    def set_tensor_address(self, name, address):
        self._addresses[name] = address

    def execute_async_v3(self, stream):
        cuda = self._library.cuda
        assert self._warm or cuda.capture is None
        self._warm = True
        memory = {name: cuda.memory[self._addresses[name]].view(dtype) for name, dtype in self._types.items()}

        def compute():
            for name in self._engine.inputs:
                self._buffers[name].write(memory[name])
            self._engine.run(self._buffers)
            for name in self._engine.outputs:
                memory[name][:] = self._buffers[name].read().ravel() + self._library.errors.get(name, 0)

        cuda.enqueue(compute)
        return True


class Network:
    """Also serves as the parser, the builder's configuration and its profile."""

    def __init__(self):
        self.shapes = {}

    def parse(self, model):
        self.model, self._inputs = model, onnx.load_from_string(model).graph.input
        self.num_inputs = len(self._inputs)
        return True

    def get_input(self, index):
        shape = tuple(side.dim_value or -1 for side in self._inputs[index].type.tensor_type.shape.dim)
        self.shapes[self._inputs[index].name] = shape
        return SimpleNamespace(name=self._inputs[index].name, shape=shape)

    def set_shape(self, name, smallest, usual, largest):
        assert smallest == usual == largest
        self.shapes[name] = usual

    def add_optimization_profile(self, _):
        pass

    def clear_flag(self, _):
        pass


class TensorRt:
    NetworkDefinitionCreationFlag, BuilderFlag = SimpleNamespace(STRONGLY_TYPED=1), SimpleNamespace(TF32=0)
    Logger = type("Logger", (), {"WARNING": 2, "__init__": lambda *_: None})

    def __init__(self, cuda, version="10.3.0"):
        self.cuda, self.__version__, self.builds, self.errors = cuda, version, 0, {}

    def nptype(self, dtype):
        return dtype

    def OnnxParser(self, network, _):
        return network

    def Builder(self, _):
        network = Network()

        def build(*_):
            self.builds += 1
            return pickle.dumps((self._maker(), network.model, network.shapes))

        def same(*_):
            return network

        return SimpleNamespace(
            create_network=same,
            create_optimization_profile=same,
            create_builder_config=same,
            build_serialized_network=build,
        )

    def Runtime(self, _):
        def deserialize(plan):
            maker, model, shapes = pickle.loads(plan)
            return Context(self, model, shapes) if maker == self._maker() else None

        return SimpleNamespace(deserialize_cuda_engine=deserialize)

    def _maker(self):
        return hashlib.sha256(self.cuda.name + self.__version__.encode()).digest()
