"""Turns a graph's convolutions and correlations into 8-bit integer ones, for processors that have those.

The files keep their half-precision weights, which a GPU runs. `flowwalk export` measures the range of each channel that
goes into a convolution, and the CPU back end rounds activations and weights to those ranges as it loads a graph.
"""

from pathlib import Path
from typing import Any

import numpy as np
from openvino import opset13

from ..arrays import Array
from .models import Ranges

_FULL_STEPS = 127
_REARRANGING = ("Reshape", "Transpose", "Gather", "Pad", "Convert")


def weight_steps() -> int:
    """The largest weight that this processor's 8-bit convolutions take; 0 if they would be no faster.

    Without VNNI, two products are added in 16 bits, where only weights of 7 bits cannot overflow.
    """
    flags = Path("/proc/cpuinfo").read_text(encoding="utf-8")
    return _FULL_STEPS if "vnni" in flags else _FULL_STEPS // 2 * ("avx2" in flags)


def quantise(model: Any, ranges: Ranges, steps: int) -> None:
    """For a float32 `model` of fixed shapes."""
    for node in model.get_ordered_ops():
        kind = node.get_type_name()
        if kind == "Convolution" and (names := ranges.keys() & node.input_value(1).get_names()):
            _convolution(node, steps, *np.array(ranges[min(names)], np.float32)[:, None, :, None, None])
        elif kind == "MatMul" and steps == _FULL_STEPS and all(len(port.get_shape()) == 3 for port in node.inputs()):
            _correlation(node)
    model.validate_nodes_and_infer_types()


def _convolution(node: Any, steps: int, low: Array, high: Array, mean: Array) -> None:
    """Each channel gets all 256 steps for its own range, and its weights make up for that."""
    first, last = (0, 255) if low.min() >= 0 else (-128, 127)
    source, step = node.input_value(0), np.maximum(np.maximum(high, -low), 1e-3) / last
    # A skip connection takes the rounded values too, so that the layer before need write nothing else.
    skips = _sums_of(source)
    whole = _rounded(source, first * step, last * step, first, last)
    node.input(0).replace_source_output(whole)
    for port in skips:
        port.replace_source_output(opset13.multiply(whole, step).output(0))
    weights = node.input_value(1).get_node().data * step
    scale = np.maximum(np.abs(weights).max((1, 2, 3), keepdims=True), 1e-12) / steps
    stored = np.rint(weights / scale).astype(np.int8)
    node.input(1).replace_source_output(opset13.multiply(opset13.convert(stored, "f32"), scale).output(0))
    # Rounded weights shift the output's mean, and so the disparity. The bias takes that back (Nagel et al., 2019).
    shift = ((stored * scale - weights) * mean / step).sum((1, 2, 3)).reshape(1, -1, 1, 1)
    (biased,) = _sums_of(node.output(0))
    bias = biased.get_node().input(1)
    bias.replace_source_output(opset13.constant(_value(bias).reshape(shift.shape) - shift).output(0))


def _sums_of(source: Any) -> list[Any]:
    """The inputs of the additions that read `source`."""
    return [port for port in source.get_target_inputs() if port.get_node().get_type_name() == "Add"]


def _value(port: Any) -> Array:
    """The constant behind an input."""
    while (maker := port.get_source_output().get_node()).get_type_name() != "Constant":
        port = maker.input(0)
    return np.asarray(maker.data)


def _correlation(node: Any) -> None:
    """Of unit-length descriptors. They are rounded before they are copied into tiles, which then costs less."""
    for port in node.inputs():
        while (maker := port.get_source_output().get_node()).get_type_name() in _REARRANGING:
            port = maker.input(0)
        port.replace_source_output(_rounded(port.get_source_output(), *(-128 / 127, 1) * 2))


def _rounded(source: Any, *limits: Array | float) -> Any:
    """`limits` are the lowest and highest value that go in, and the two that those become."""
    constants = (opset13.constant(np.asarray(limit, np.float32)) for limit in limits)
    return opset13.fake_quantize(source, *constants, 256).output(0)
