"""A COCO detector in an ONNX file, for users who have none of their own."""

from pathlib import Path

import numpy as np
import openvino

from ..arrays import Array
from ..engines.choice import choose_backend
from ..engines.interface import Buffer, Engine
from ..engines.models import Graph, digest
from ..errors import InputError
from ..files import cache_folder
from .calibration import Calibration, Rig
from .detections import Detection, repeated
from .images import eight_bit, resized
from .settings import Settings

# The first nine of COCO's 80 classes hold all its road users.
CLASSES = {0: "person", 1: "bicycle", 2: "car", 3: "motorcycle", 5: "bus", 6: "train", 7: "truck"}
_PIXELS = 470_000  # for a model that takes any size
_MIN_SCORE = 0.7
_SAME_OBJECT = 0.7
_MOST = 300


def default_model() -> Path:
    return cache_folder() / "detector.onnx"


class Detector:
    """The file takes `image` (1, 3, H, W), RGB from 0 to 1. It gives `boxes` (1, N, 4) as corners from 0 to 1,
    and `scores` (1, N, C) as probabilities in COCO's order of 80 classes.
    """

    def __init__(self, model: str, settings: Settings):
        self._path = Path(model).expanduser() if model else default_model()
        if not self._path.is_file():
            raise InputError(
                f"the detector {self._path} does not exist: `flowwalk get-detector` makes the built-in one"
            )
        try:
            graph = openvino.Core().read_model(self._path)
            self._sides = [
                side.get_length() if side.is_static else None
                for side in list(graph.input("image").partial_shape)[:1:-1]
            ]
            _ = graph.output("boxes"), graph.output("scores")
        except RuntimeError:
            raise InputError(
                f"{self._path} is not an ONNX model with the input `image` and the outputs `boxes` and `scores`"
            ) from None
        self._settings, self._backend = settings, choose_backend(settings.backend)
        self._loaded: tuple[tuple[int, int], Engine, dict[str, Buffer]] | None = None
        self._rig: tuple[Calibration, Rig] | None = None

    def detect_in(self, calibration: Calibration | None, image: Array) -> list[Detection]:
        """Boxes in the pixels of the rectified image, which `image` need not be if `rectify` is set."""
        if self._settings.rectify and calibration:
            if self._rig is None or self._rig[0] != calibration:
                self._rig = calibration, Rig(calibration, None, rectify=True)
            image = self._rig[1].align(image, "left")
        height, width = image.shape[:2]
        scale = min(1, (_PIXELS / (width * height)) ** 0.5)
        size = (
            self._sides[0] or max(round(width * scale / 32), 1) * 32,
            self._sides[1] or max(round(height * scale / 32), 1) * 32,
        )
        _, engine, buffers = self._loaded = (
            self._loaded if self._loaded and self._loaded[0] == size else self._load(size)
        )
        planes = np.atleast_3d(resized(eight_bit(image), size)).transpose(2, 0, 1)
        buffers["image"].write(np.broadcast_to(planes, (3, size[1], size[0])) / np.float32(255))
        engine.run(buffers)

        boxes, scores = buffers["boxes"].read()[0] * (width, height, width, height), buffers["scores"].read()[0]
        best, classes = scores.max(1), scores.argmax(1)
        ranked = np.array(
            [n for n in np.argsort(-best)[:_MOST] if best[n] >= _MIN_SCORE and classes[n] in CLASSES], int
        )
        kept = ranked[~repeated(boxes[ranked], _SAME_OBJECT)]
        return [Detection(tuple(boxes[n].tolist()), float(best[n]), CLASSES[classes[n]]) for n in kept]

    def _load(self, size: tuple[int, int]) -> tuple[tuple[int, int], Engine, dict[str, Buffer]]:
        graph = Graph(self._path, digest(self._path), {"image": (1, 3, size[1], size[0])}, ("boxes", "scores"))
        engine = self._backend.load({"detector": graph})["detector"]
        return size, engine, {name: engine.allocate(name) for name in (*engine.inputs, *engine.outputs)}
