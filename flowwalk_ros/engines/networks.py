"""The four engines, wired together through buffers that never move. Lengths are working-size pixels."""

from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from ..arrays import Array
from .interface import Buffer, Engine
from .models import BOX_BATCH


@dataclass(frozen=True)
class Encoded:
    """One frame's buffers. They are used again by the next `encode` but one."""

    left: dict[str, Buffer]  # the image and its features
    right: dict[str, Buffer]
    stereo: dict[str, Buffer]

    def disparity(self) -> tuple[Array, Array]:
        """Disparity at stride 2, and the probability that it is right at stride 4."""
        return self.stereo["disparity"].read()[0, 0], self.stereo["confidence"].read()[0, 0]

    def descriptors(self, stride: int) -> Array:
        """The left image's unit-length descriptors, as (H / stride, W / stride, C)."""
        return np.asarray(self.left[f"stride{stride}"].read()[0])

    def stacked(self, *strides: int) -> Array:
        """The descriptors of several strides on the grid of the first, together of unit length."""
        levels = [self.descriptors(stride) for stride in strides]
        joined = np.dstack([cv2.resize(level, levels[0].shape[1::-1]) for level in levels])
        return np.asarray(joined / np.linalg.norm(joined, axis=-1, keepdims=True))


class Networks:
    def __init__(self, engines: Mapping[str, Engine]):
        self._engines = engines

        def buffers(network: str, *inputs: str) -> dict[str, Buffer]:
            return {name: engines[network].allocate(name) for name in (*inputs, *engines[network].outputs)}

        self._frames = [
            Encoded(buffers("encoder", "image"), buffers("encoder", "image"), buffers("stereo")) for _ in "ab"
        ]
        self._walk = buffers("walk")
        self._objects = buffers("objects", "boxes", "intrinsics", "motion", "available")

    def encode(self, left: Array, right: Array | None = None) -> Encoded:
        """Describe a pair of grey images, and match them. Each image is encoded only here."""
        self._frames.reverse()
        frame = self._frames[0]
        for image, buffers in ((left, frame.left), (right, frame.right)):
            if image is not None:
                buffers["image"].write(image)
                self._engines["encoder"].run(buffers)
        if right is not None:
            self._engines["stereo"].run(_inputs(frame) | frame.stereo)
        return frame

    def walk(self, reference: Encoded, other: Encoded) -> None:
        """Queue the walk from `reference` to `other`."""
        self._engines["walk"].run(_inputs(reference) | _inputs(other, "other_") | self._walk)

    def flow(self) -> tuple[Array, Array]:
        """The last walk's flow (H / 4, W / 4, 2), and the probability that it is right at stride 8."""
        return self._walk["flow"].read()[0], self._walk["flow_confidence"].read()[0, 0]

    def objects(
        self, reference: Encoded, other: Encoded | None, boxes: Array, intrinsics: Array, motion: Array | None
    ) -> tuple[Array, Array, Array]:
        """For each box's crop: the logits of "object" and of "moving" (N, S, S), and 3D flow (N, 3, S, S).

        `other` is the frame that `walk` last went to, and `motion` is `other_from_reference`.
        """
        buffers = _inputs(reference) | _inputs(other or reference, "other_") | self._walk | self._objects
        buffers["intrinsics"].write(np.nan_to_num(intrinsics, nan=1))
        buffers["motion"].write(np.eye(4) if motion is None else motion)
        buffers["available"].write(np.array([np.isfinite(intrinsics[4]), other is not None, motion is not None]))
        answers = []
        for start in range(0, len(boxes), BOX_BATCH):
            batch = boxes[start : start + BOX_BATCH]
            buffers["boxes"].write(np.resize(batch, (BOX_BATCH, 4)))
            self._engines["objects"].run(buffers)
            answers.append([buffers[name].read()[: len(batch)] for name in ("mask", "moving", "object_flow")])
        mask, moving, flow = map(np.concatenate, zip(*answers, strict=True))
        return mask[:, 0], moving[:, 0], flow


def _inputs(frame: Encoded, prefix: str = "") -> dict[str, Buffer]:
    """A frame's buffers by the names that the graphs give them."""
    parts = (("left_", frame.left), ("right_", frame.right), ("", frame.stereo))
    return {prefix + side + name: buffer for side, buffers in parts for name, buffer in buffers.items()}
