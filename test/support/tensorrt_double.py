"""A GPU with TensorRT, as far as the back end uses them, computing on the CPU.

It is as strict as the real pair where that matters: work runs only when the stream is synchronised, engines get raw
addresses and keep half precision, a context must have run once before it is captured and belongs to one graph, and
nothing may wait, allocate or copy to the host during a capture.
"""

import ctypes
import hashlib
import pickle
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import onnx
import openvino
import warp

from flowwalk_ros.engines import cpu, cuda, device


class Warp:
    """Stands in for the module `warp` where a CUDA device calls it. Its GPU's memory is the CPU's."""

    def __init__(self, name="Double"):
        self.name, self.present, self.failure, self.capture_failure = name, True, None, None
        self.queue, self.capture, self.skipped = [], None, ()
        self.bytes_moved, self.launches, self.waits = {"up": 0, "down": 0}, 0, 0

    def __getattr__(self, name):
        return getattr(warp, name)

    def enqueue(self, work):
        (self.queue if self.capture is None else self.capture).append(work)

    def is_cuda_available(self):
        return self.present

    def get_device(self, name):
        return SimpleNamespace(name=self.name, arch=87) if name == "cuda" else warp.get_device(name)

    def get_stream(self, _):
        return SimpleNamespace(cuda_stream=7)

    def force_load(self, _, *arguments, **options):
        warp.force_load("cpu", *arguments, **options)

    def _allocate(self, function, *arguments, device, pinned=False, **options):
        assert self.capture is None
        array = function(*arguments, device="cpu", **options)
        array.on_host = not isinstance(device, SimpleNamespace)
        return array

    def zeros(self, *arguments, **options):
        return self._allocate(warp.zeros, *arguments, **options)

    def empty(self, *arguments, **options):
        array = self._allocate(warp.empty, *arguments, **options)
        if not array.on_host and array.capacity:
            ctypes.memset(array.ptr, 0xFF, array.capacity)  # NaN in every float type
        return array

    def array(self, *arguments, **options):
        return self._allocate(warp.array, *arguments, **options)

    def launch(self, kernel, *arguments, device, **options):
        launch = warp.launch(kernel, *arguments, device="cpu", **options)
        if not isinstance(device, SimpleNamespace):
            return launch
        return Launch(self, launch, kernel.func.__name__)

    def copy(self, target, source, target_start, source_start, count, _):
        size, directions = source.strides[-1], {"up": source, "down": target}
        assert 0 < count <= min(target.size - target_start, source.size - source_start)
        for direction, array in directions.items():
            if getattr(array, "on_host", False):
                assert self.capture is None
                self.bytes_moved[direction] += count * size
        self.enqueue(
            lambda: ctypes.memmove(target.ptr + target_start * size, source.ptr + source_start * size, count * size)
        )

    def synchronize_stream(self, _):
        assert self.capture is None
        if self.failure:
            raise RuntimeError(self.failure)
        self.waits += 1
        while self.queue:
            self.queue.pop(0)()

    @contextmanager
    def ScopedCapture(self, **_):
        if self.capture_failure:
            raise RuntimeError(self.capture_failure)
        self.capture = []
        try:
            yield SimpleNamespace(graph=self.capture)
        finally:
            self.capture = None

    def capture_launch(self, graph, _):
        self.launches += 1
        self.queue.extend(graph)


class Launch:
    def __init__(self, gpu, launch, name):
        self._gpu, self._launch, self._name = gpu, launch, name

    def launch(self):
        self._gpu.enqueue(lambda: self._name in self._gpu.skipped or self._launch.launch())


def install(patch, lanes=1):
    """Puts both doubles in the place of the real libraries. `patch` is a `pytest.MonkeyPatch`."""
    library = TensorRt(Warp())
    patch.setitem(sys.modules, "tensorrt", library)
    patch.setattr(cuda, "LANES", lanes)
    for module in (cuda, device):
        patch.setattr(module, "wp", library.gpu)
    return library


class Engine:
    def __init__(self, library, model, shapes):
        graph = onnx.load_from_string(model).graph
        self.library, self.inputs = library, tuple(shapes)
        self.types = {
            entry.name: onnx.helper.tensor_dtype_to_np_dtype(entry.type.tensor_type.elem_type)
            for entry in (*graph.input, *graph.output)
        }
        core = openvino.Core()
        network = core.read_model(model)
        network.reshape({name: list(shape) for name, shape in shapes.items()})
        cpu._retype_half(network, "f32")
        self.compiled = core.compile_model(network, "CPU", {"EXECUTION_MODE_HINT": "ACCURACY"})

    def create_execution_context(self):
        return Context(self)

    def get_tensor_dtype(self, name):
        return self.types[name]


class Context:
    def __init__(self, engine):
        self._engine, self._addresses, self._shapes, self._warm, self._graph = engine, {}, {}, False, None

    def set_input_shape(self, name, shape):
        self._shapes[name] = shape

    def get_tensor_shape(self, name):
        assert set(self._shapes) == set(self._engine.inputs)
        return self._shapes.get(name) or tuple(self._engine.compiled.output(name).shape)

    def set_tensor_address(self, name, address):
        self._addresses[name] = address

    def execute_async_v3(self, stream):
        engine, gpu = self._engine, self._engine.library.gpu
        assert stream == 7
        if gpu.capture is not None:
            assert self._warm
            assert self._graph is None
            self._graph = gpu.capture
        self._warm = True
        memory = {name: self._memory(name, dtype) for name, dtype in engine.types.items()}

        def compute():
            given = {name: memory[name] for name in engine.inputs}
            found = engine.compiled({name: x.astype("f4") if x.dtype == "f2" else x for name, x in given.items()})
            for name in memory.keys() - given.keys():
                memory[name][:] = found[name] + engine.library.errors.get(name, 0)

        gpu.enqueue(compute)
        return True

    def _memory(self, name, dtype):
        shape = self.get_tensor_shape(name)
        block = (ctypes.c_byte * int(np.prod(shape) * dtype.itemsize)).from_address(self._addresses[name])
        return np.frombuffer(block, dtype).reshape(shape)


class Network:
    """Also serves as the parser, the builder's configuration and its profile."""

    def __init__(self):
        self.shapes, self.num_layers, self.get_layer = {}, 0, None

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

    def __init__(self, gpu, version="10.3.0"):
        self.gpu, self.__version__, self.builds, self.errors = gpu, version, 0, {}
        self.builds_fail = self.driver_too_old = False

    def nptype(self, dtype):
        return dtype

    def OnnxParser(self, network, _):
        return network

    def Builder(self, _):
        network = Network()

        def build(*_):
            self.builds += 1
            return None if self.builds_fail else pickle.dumps((self._maker(), network.model, network.shapes))

        def same(*_):
            return network

        return SimpleNamespace(
            create_network=same,
            create_optimization_profile=same,
            create_builder_config=same,
            build_serialized_network=build,
        )

    def Runtime(self, _):
        if self.driver_too_old:
            raise TypeError("pybind11::init(): factory function returned nullptr")

        def deserialize(plan):
            maker, model, shapes = pickle.loads(plan)
            return Engine(self, model, shapes) if maker == self._maker() else None

        return SimpleNamespace(deserialize_cuda_engine=deserialize)

    def _maker(self):
        return hashlib.sha256((self.gpu.name + self.__version__).encode()).digest()
