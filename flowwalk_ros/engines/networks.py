"""The four engines, wired together through buffers that never move. Lengths are working-size pixels."""

from collections.abc import Mapping

import cv2
import numpy as np

from ..arrays import Array
from .device import Device, Step, Work
from .interface import Engine
from .tensors import allocate, read, write

_HEAD_INPUTS = ("intrinsics", "motion", "available")


class Networks:
    """`buffers` has each tensor by its name in the graphs. Those of the previous frame begin with "other_"."""

    def __init__(self, device: Device, engines: Mapping[str, Engine]):
        self.device, self._engines, encoder = device, engines, engines["encoder"]
        self._eyes = {eye: allocate(device, encoder, ("image", *encoder.outputs)) for eye in ("left", "right")}
        self.buffers = {f"{eye}_{name}": array for eye, own in self._eyes.items() for name, array in own.items()}
        for name in ("stereo", "walk"):
            self.buffers |= allocate(device, engines[name], engines[name].outputs)
        if "spread" not in self.buffers:  # models of format 1 have none
            self.buffers["spread"] = device.array(np.ones(self.buffers["confidence"].shape, np.float32), float)
        head = engines["objects"]
        self.batch: int = head.layout("boxes")[0][1] * device.parts  # boxes in one run of `inspecting`
        self.buffers |= allocate(device, head, _HEAD_INPUTS) | {"boxes": device.zeros((self.batch, 4))}
        self.buffers |= {name: device.zeros((self.batch, *head.layout(name)[0][1:])) for name in head.outputs}
        own = [name for name in engines["walk"].inputs if name.startswith("left")]
        self._earlier = {f"other_{name}": array for name, array in allocate(device, engines["walk"], own).items()}
        self._earlier |= allocate(device, head, [name for name in head.inputs if name.startswith("other_")])
        self.buffers |= self._earlier
        self.size: tuple[int, int] = self.buffers["left_image"].shape[:1:-1]

    def keeping(self) -> list[Step]:
        """Makes the frame in hand the previous one. With a copy, one captured graph serves every frame."""
        return [
            self.device.copying(array, self.buffers[name.removeprefix("other_")])
            for name, array in self._earlier.items()
        ]

    def encoder(self, eye: str) -> Step:
        """Describes the image in `buffers[f"{eye}_image"]`. Each image is encoded only here."""
        return self._engines["encoder"].bind(self._eyes[eye])

    def step(self, network: str) -> Step:
        """Runs "stereo" or "walk"."""
        return self._engines[network].bind(self.buffers)

    def inspecting(self) -> Work:
        """Runs the object network on a batch of boxes, of which an engine takes one of the device's parts."""
        head, size = self._engines["objects"], self.batch // self.device.parts

        def steps(part: int) -> list[Step]:
            own = {name: self.buffers[name][part * size : (part + 1) * size] for name in ("boxes", *head.outputs)}
            return [head.bind(self.buffers | own)]

        return self.device.split(steps)

    def walking_forward(self) -> Step:
        """The walk from the previous frame to the one in hand."""
        swapped = {
            name: self.buffers[f"other_{name}"] for name in self._engines["walk"].inputs if name.startswith("left")
        }
        swapped |= {f"other_{name}": self.buffers[name] for name in swapped}
        return self._engines["walk"].bind(self.buffers | swapped)


class HostNetworks:
    """The same networks on NumPy arrays, for checks and offline tools."""

    def __init__(self, device: Device, engines: Mapping[str, Engine]):
        self.device, self._networks = device, (networks := Networks(device, engines))
        self._keeping, self.size = networks.keeping(), networks.size
        self._work: dict[str, Work] = {eye: [networks.encoder(eye)] for eye in ("left", "right")}
        self._work |= {network: [networks.step(network)] for network in ("stereo", "walk")}
        self._work |= {"forward": [networks.walking_forward()], "objects": networks.inspecting()}

    def encode(self, left: Array, right: Array | None = None) -> None:
        """Describe grey images at the working size, and match them if they are a pair."""
        self.device.run(self._keeping)
        for eye, image in (("left", left), ("right", right)):
            if image is not None:
                self._run(eye, **{f"{eye}_image": image})
        if right is not None:
            self._run("stereo")

    def disparity(self) -> tuple[Array, Array]:
        """Disparity at stride 2, and the probability that it is right at stride 4."""
        return self.read("disparity")[0, 0], self.read("confidence")[0, 0]

    def descriptors(self, *strides: int) -> Array:
        """The left image's descriptors of several strides on the grid of the first, together of unit length."""
        levels = [self.read(f"left_stride{stride}")[0] for stride in strides]
        joined = np.dstack([cv2.resize(level, levels[0].shape[1::-1]) for level in levels])
        return np.asarray(joined / np.linalg.norm(joined, axis=-1, keepdims=True))

    def flow(self, forward: bool = False) -> Array:
        """From the newest left image to the one before it, or else `forward` from that one, as (H / 4, W / 4, 2)."""
        self._run("forward" if forward else "walk")
        return np.asarray(self.read("flow")[0])

    def objects(self, boxes: Array, intrinsics: Array, motion: Array) -> tuple[Array, Array, Array]:
        """For each box, after `flow`: the logits of "object" and of "moving", and 3D flow."""
        answers, size = [], self._networks.batch
        for batch in np.split(boxes, range(size, len(boxes), size)):
            given = {"intrinsics": intrinsics, "motion": motion, "available": np.ones(3)}
            self._run("objects", boxes=np.resize(batch, (size, 4)), **given)
            answers.append([self.read(name)[: len(batch)] for name in ("mask", "moving", "object_flow")])
        mask, moving, flow = map(np.concatenate, zip(*answers, strict=True))
        return mask[:, 0], moving[:, 0], flow

    def read(self, name: str) -> Array:
        return read(self.device, self._networks.buffers[name])

    def _run(self, step: str, **inputs: Array) -> None:
        for name, values in inputs.items():
            write(self.device, self._networks.buffers[name], values)
        self.device.run(self._work[step])
