"""Compares a new engine with the CPU's float32 result. Wrong output from a GPU is otherwise silent."""

from collections.abc import Mapping

import cv2
import numpy as np

from ..arrays import Array
from ..errors import EngineError
from .cpu import CpuBackend
from .device import Device
from .interface import Engine
from .models import Graph
from .networks import HostNetworks
from .tensors import allocate, read, write

# Mean absolute differences: pixels for disparity and flow. Half precision stays within a third of these.
_TOLERANCES = {"disparity": 0.05, "spread": 0.05, "flow": 0.05, "mask": 0.1, "moving": 0.1, "object_flow": 0.02}
_OTHER_TOLERANCE = 0.01


def noise_pattern(width: int, height: int, x: float, y: float) -> Array:
    """A window on a wall of noise, up to 30 pixels from its corner."""
    noise = np.random.default_rng(0).integers(0, 256, (height // 4 + 8, width // 4 + 8), np.uint8)
    return cv2.warpAffine(noise, np.array([[4.3, 0, -x], [0, 4.3, -y]]), (width, height), flags=cv2.INTER_CUBIC)


def reference_tensors(graphs: Mapping[str, Graph]) -> dict[str, dict[str, Array]]:
    """Each network's inputs and outputs on a test pattern. Its shifts are fractional, to test sampling."""
    backend = CpuBackend("f32")
    device, engines = backend.device, backend.load(graphs)
    if "detector" in graphs:
        shape = graphs["detector"].shapes["image"]
        image = np.broadcast_to(noise_pattern(shape[3], shape[2], 0, 0) / np.float32(255), shape)
        return {"detector": {"image": image} | _outputs(device, engines["detector"], {"image": image})}

    networks = HostNetworks(device, engines)
    width, height = networks.size
    for x, y in ((13.3, 2.2), (8, 5)):
        networks.encode(*(noise_pattern(width, height, x + shift, y) for shift in (0, 10.4)))
    networks.flow()
    boxes = np.array([[0.2, 0.2, 0.6, 0.7], [0.5, 0.4, 0.7, 0.9]]) * (width, height, width, height)
    boxes = np.resize(boxes, graphs["objects"].shapes["boxes"][1:])
    mask, moving, flow = networks.objects(boxes, np.array([500, 500, width / 2, height / 2, 100]), np.eye(4))
    tensors = {
        network: {
            name: networks.read("left_" * (network == "encoder") + name) for name in (*engine.inputs, *engine.outputs)
        }
        for network, engine in engines.items()
    }
    # The CPU took the boxes a few at a time.
    tensors["objects"] |= {"boxes": boxes, "mask": mask[:, None], "moving": moving[:, None], "object_flow": flow}
    return tensors


def check(device: Device, engine: Engine, reference: Mapping[str, Array], name: str) -> None:
    for tensor, values in _outputs(device, engine, reference).items():
        difference = np.abs(values - reference[tensor]).mean()
        if not difference <= _TOLERANCES.get(tensor, _OTHER_TOLERANCE):
            raise EngineError(f"the {name} engine failed its check: `{tensor}` is {difference:.3g} from the CPU's")


def _outputs(device: Device, engine: Engine, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """From a captured graph, as the pipeline would run it. The inputs come after the capture, which may run it once."""
    buffers = allocate(device, engine, (*engine.inputs, *engine.outputs))
    run = device.capture([engine.bind(buffers)])
    for name in engine.inputs:
        write(device, buffers[name], inputs[name])
    run()
    return {name: read(device, buffers[name]) for name in engine.outputs}
