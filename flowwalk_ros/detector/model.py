"""A COCO detector in an ONNX file, for users who have none of their own."""

from pathlib import Path

import numpy as np
import openvino

from ..arrays import Array
from ..engines.choice import choose_backend, fallen_back
from ..engines.device import Step
from ..engines.interface import Buffers
from ..engines.models import Graph, digest
from ..engines.tensors import allocate, read, write
from ..errors import EngineError, InputError, LoadError
from ..files import cache_folder
from ..perception.detections import Detection, repeated
from ..perception.rig.calibration import Calibration, Rig
from ..perception.rig.images import eight_bit, resized
from ..perception.settings import Settings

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
        self._loaded: tuple[tuple[int, ...], Step, Buffers] | None = None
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
        planes = np.atleast_3d(resized(eight_bit(image), size)).transpose(2, 0, 1) / np.float32(255)
        try:
            boxes, scores = self._run(planes)
        except EngineError as error:
            failure = error if self._loaded else LoadError(str(error))
            self._backend, self._loaded = fallen_back(self._settings.backend, self._backend, failure), None
            boxes, scores = self._run(planes)
        boxes = boxes * (width, height, width, height)
        best, classes = scores.max(1), scores.argmax(1)
        ranked = np.array(
            [n for n in np.argsort(-best)[:_MOST] if best[n] >= _MIN_SCORE and classes[n] in CLASSES], int
        )
        kept = ranked[~repeated(boxes[ranked], _SAME_OBJECT)]
        return [Detection(tuple(boxes[n].tolist()), float(best[n]), CLASSES[int(classes[n])]) for n in kept]

    def _run(self, planes: Array) -> tuple[Array, Array]:
        device, shape = self._backend.device, (1, 3, *planes.shape[1:])
        if self._loaded is None or self._loaded[0] != shape:
            graph = Graph(self._path, digest(self._path), {"image": shape}, ("boxes", "scores"))
            engine = self._backend.load({"detector": graph})["detector"]
            allocated = allocate(device, engine, (*engine.inputs, *engine.outputs))
            self._loaded = shape, device.capture([engine.bind(allocated)]), allocated
        _, run, buffers = self._loaded
        write(device, buffers["image"], np.broadcast_to(planes, shape))
        run()
        return read(device, buffers["boxes"])[0], read(device, buffers["scores"])[0]
