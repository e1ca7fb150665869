"""A detector in the documented layout, which finds one car in any image that is not black."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def write_detector(path):
    boxes = np.array(
        [[[0.25, 0.5, 0.5, 0.75], [0.25, 0.5, 0.5, 0.76], [0, 0, 0.1, 0.1], [0.5, 0, 0.9, 0.4]]], np.float32
    )
    scores = np.zeros((1, 4, 80), np.float32)
    scores[0, range(4), (2, 7, 0, 56)] = 0.9, 0.8, 0.3, 0.99  # a car, the same as a truck, a doubtful person, a chair
    nodes = [
        helper.make_node("ReduceMax", ["image"], ["brightest"], keepdims=0),
        helper.make_node("Ceil", ["brightest"], ["lit"]),
        *(helper.make_node("Mul", [f"fixed_{name}", "lit"], [name]) for name in ("boxes", "scores")),
    ]
    ports = [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name, shape in (("image", (1, 3, "h", "w")), ("boxes", boxes.shape), ("scores", scores.shape))
    ]
    constants = [numpy_helper.from_array(boxes, "fixed_boxes"), numpy_helper.from_array(scores, "fixed_scores")]
    onnx.save(
        helper.make_model(
            helper.make_graph(nodes, "detector", ports[:1], ports[1:], constants),
            opset_imports=[helper.make_opsetid("", 18)],
            ir_version=8,
        ),
        path,
    )
    return path
