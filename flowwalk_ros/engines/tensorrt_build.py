"""ONNX to a TensorRT plan, for TensorRT 10.3 to 11."""

from types import ModuleType
from typing import Any

from ..errors import EngineError
from .models import Graph


def created(kind: Any, logger: object) -> Any:
    """A builder or a runtime. Where CUDA cannot start, their bindings raise a TypeError about a null pointer."""
    try:
        return kind(logger)
    except TypeError:
        raise EngineError(
            "TensorRT cannot start CUDA, so the driver is probably too old for it: "
            "`tensorrt` needs driver 580, and `pip install '.[tensorrt-cu12]'` serves older ones"
        ) from None


def build_plan(tensorrt: ModuleType, logger: object, graph: Graph) -> bytes:
    """The network is strongly typed: FP16 is written in the file, since version 11 has no flag for it."""
    builder = created(tensorrt.Builder, logger)
    network = builder.create_network(1 << int(tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = tensorrt.OnnxParser(network, logger)
    if not parser.parse(graph.path.read_bytes()):
        errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise EngineError(f"TensorRT cannot read {graph.path}: {errors}")
    _shield_bytes(tensorrt, network)
    profile = builder.create_optimization_profile()
    for index in range(network.num_inputs):
        tensor = network.get_input(index)
        if -1 in tuple(tensor.shape):
            profile.set_shape(tensor.name, *[graph.shapes[tensor.name]] * 3)
    config = builder.create_builder_config()
    config.add_optimization_profile(profile)
    config.clear_flag(tensorrt.BuilderFlag.TF32)  # it keeps 10 bits, too few for coordinates
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise EngineError(f"TensorRT could not build {graph.path}; its own messages are above")
    return bytes(plan)


def _shield_bytes(tensorrt: ModuleType, network: Any) -> None:
    """An 8-bit input may feed only a cast. Models that 0.1.0 exported also ask for its shape, which the cast shares."""
    layers = [layer for layer in map(network.get_layer, range(network.num_layers)) if layer.num_inputs == 1]
    readers = [layer for layer in layers if layer.get_input(0).dtype == tensorrt.DataType.UINT8]
    casts = {layer.get_input(0).name: layer.get_output(0) for layer in readers if layer.type == tensorrt.LayerType.CAST}
    for layer in readers:
        if layer.type == tensorrt.LayerType.SHAPE:
            layer.set_input(0, casts[layer.get_input(0).name])
