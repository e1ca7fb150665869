"""Compares a new engine with the CPU's float32 result. Wrong output from a GPU is otherwise silent."""

from collections.abc import Mapping

import cv2
import numpy as np

from ..arrays import Array
from ..errors import EngineError
from .cpu import CpuBackend
from .interface import Buffer, Engine
from .models import Graph
from .networks import Networks

# Mean absolute differences: pixels for disparity and flow. Half precision stays within a third of these.
_TOLERANCES = {"disparity": 0.05, "flow": 0.05, "mask": 0.1, "moving": 0.1, "object_flow": 0.02}
_OTHER_TOLERANCE = 0.01


class _Recorder:
    """An engine that keeps the inputs and outputs of its last run."""

    def __init__(self, engine: Engine):
        self._engine, self.inputs, self.outputs = engine, engine.inputs, engine.outputs
        self.tensors: dict[str, Array] = {}

    def allocate(self, name: str) -> Buffer:
        return self._engine.allocate(name)

    def run(self, buffers: Mapping[str, Buffer]) -> None:
        self._engine.run(buffers)
        self.tensors = {name: buffers[name].read() for name in (*self.inputs, *self.outputs)}


def noise_pattern(width: int, height: int, x: float, y: float) -> Array:
    """A window on a wall of noise, up to 30 pixels from its corner."""
    noise = np.random.default_rng(0).integers(0, 256, (height // 4 + 8, width // 4 + 8), np.uint8)
    return cv2.warpAffine(noise, np.array([[4.3, 0, -x], [0, 4.3, -y]]), (width, height), flags=cv2.INTER_CUBIC)


def reference_tensors(graphs: Mapping[str, Graph]) -> dict[str, dict[str, Array]]:
    """Each network's inputs and outputs on a test pattern. Its shifts are fractional, to test sampling."""
    recorders = {name: _Recorder(engine) for name, engine in CpuBackend(exact=True).load(graphs).items()}
    if "detector" in graphs:
        shape, detector = graphs["detector"].shapes["image"], recorders["detector"]
        buffers = {name: detector.allocate(name) for name in (*detector.inputs, *detector.outputs)}
        buffers["image"].write(np.broadcast_to(noise_pattern(shape[3], shape[2], 0, 0) / np.float32(255), shape))
        detector.run(buffers)
        return {"detector": detector.tensors}

    _, _, height, width = graphs["encoder"].shapes["image"]
    networks = Networks(recorders)
    other, reference = (
        networks.encode(*(noise_pattern(width, height, x + shift, y) for shift in (0, 10.4)))
        for x, y in ((13.3, 2.2), (8, 5))
    )
    networks.walk(reference, other)
    boxes = np.array([[0.2, 0.2, 0.6, 0.7], [0.5, 0.4, 0.7, 0.9]]) * (width, height, width, height)
    networks.objects(reference, other, boxes, np.array([500, 500, width / 2, height / 2, 100]), np.eye(4))
    return {name: recorder.tensors for name, recorder in recorders.items()}


def check(engine: Engine, reference: Mapping[str, Array], name: str) -> None:
    buffers = {tensor: engine.allocate(tensor) for tensor in reference}
    for tensor in engine.inputs:
        buffers[tensor].write(reference[tensor])
    for _ in range(2):  # the second run is the captured graph's, which is the one that serves frames
        for tensor in engine.outputs:
            buffers[tensor].write(np.zeros_like(reference[tensor]))
        engine.run(buffers)
    for tensor in engine.outputs:
        difference = np.abs(buffers[tensor].read() - reference[tensor]).mean()
        if not difference <= _TOLERANCES.get(tensor, _OTHER_TOLERANCE):
            raise EngineError(f"the {name} engine failed its check: `{tensor}` is {difference:.3g} from the CPU's")
