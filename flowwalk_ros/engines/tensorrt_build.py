"""ONNX to a TensorRT plan, for TensorRT 10.3 to 11."""

from types import ModuleType

from ..errors import EngineError
from .models import Graph


def build_plan(tensorrt: ModuleType, logger: object, graph: Graph) -> bytes:
    """The network is strongly typed: FP16 is written in the file, since version 11 has no flag for it."""
    builder = tensorrt.Builder(logger)
    network = builder.create_network(1 << int(tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = tensorrt.OnnxParser(network, logger)
    if not parser.parse(graph.path.read_bytes()):
        errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise EngineError(f"TensorRT cannot read {graph.path}: {errors}")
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
