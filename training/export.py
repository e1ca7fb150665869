"""A checkpoint to the folder of ONNX files that the pipeline runs."""

import copy
import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from flowwalk_ros import __version__
from flowwalk_ros.engines.models import BOX_BATCH, FORMAT, MANIFEST, QUALITIES, RANGES, digest
from flowwalk_ros.files import atomic, write_json

from .networks.encoder import CHANNELS, Features
from .networks.model import Model
from .networks.objects import Views
from .ranges import input_ranges

OPSET = 18  # from opset 20 on, TensorRT silently samples a GridSample by nearest neighbour
_TRACED = {"width": 256, "height": 128}
Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Signature:
    compute: Callable[[Model, Tensors], Tensors]
    inputs: list[str]


def _features(inputs: Tensors, prefix: str) -> Features:
    """Features cross between graphs channels-last, which is how the runtimes hold them anyway."""
    given = (inputs.get(prefix + name) for name in Features._fields)
    return Features(*(torch.empty(0) if level is None else level.permute(0, 3, 1, 2) for level in given))


def _encoder(model: Model, inputs: Tensors) -> Tensors:
    return {name: level.permute(0, 2, 3, 1) for name, level in model.encoder(inputs["image"])._asdict().items()}


def _stereo(model: Model, inputs: Tensors, passes: int) -> Tensors:
    estimate = model.stereo(_features(inputs, "left_"), _features(inputs, "right_"), passes)
    return {
        "disparity": 2 * estimate.disparity,
        "confidence": estimate.confidence.sigmoid(),
        "spread": estimate.spread.exp(),
    }


def _walk(model: Model, inputs: Tensors, fine: bool, regress: bool = True) -> Tensors:
    estimate = model.walk(_features(inputs, "left_"), _features(inputs, "other_left_"), fine, regress)
    return {"flow": 4 * estimate.flow.permute(0, 2, 3, 1), "flow_confidence": estimate.confidence.sigmoid()}


def _objects(model: Model, inputs: Tensors) -> Tensors:
    # In TensorRT an 8-bit input may feed only a cast, so the image is cast before anything asks for its shape.
    descriptors = (_features(inputs, f"{view}_").stride8 for view in ("left", "right", "other_left", "other_right"))
    named = {name: inputs[name] for name in Views._fields[5:]} | {"flow": inputs["flow"].permute(0, 3, 1, 2)}
    views = Views(inputs["left_image"].float(), *descriptors, **named)
    return dict(zip(("mask", "moving", "object_flow"), model.objects(views, inputs["boxes"]), strict=True))


def _levels(views: tuple[str, ...], *strides: int) -> list[str]:
    return [f"{view}_stride{stride}" for view in views for stride in strides]


def signatures() -> dict[str, Signature]:
    """Each exported file, by its name without the suffix."""
    times = ("left", "other_left")
    four = _levels((*times, "right", "other_right"), 8)
    graphs = {
        "encoder": Signature(_encoder, ["image"]),
        "objects": Signature(_objects, ["left_image", *four, *Views._fields[5:], "boxes"]),
        "walk_nonparametric": Signature(partial(_walk, fine=True, regress=False), _levels(times, 4, 8, 16, 32)),
    }
    for name, quality in QUALITIES.items():
        stereo_inputs = ["left_context", *_levels(("left", "right"), 4, 8)]
        walk_inputs = _levels(times, 8, 16, 32) + ["left_context", *_levels(times, 4)] * quality.fine_walk
        graphs[f"stereo_{name}"] = Signature(partial(_stereo, passes=quality.stereo_passes), stereo_inputs)
        graphs[f"walk_{name}"] = Signature(partial(_walk, fine=quality.fine_walk), walk_inputs)
    return graphs


def layout(name: str) -> tuple[list[int | str], torch.dtype]:
    """An input's shape and type. "width4" stands for the image's width over 4."""
    kind = name.rsplit("_", 1)[-1]
    if kind in CHANNELS:
        stride = kind.removeprefix("stride").replace("context", "4")
        return [1, f"height{stride}", f"width{stride}", CHANNELS[kind]], torch.float16
    shapes: dict[str, list[int | str]] = {
        "image": [1, 1, "height1", "width1"],
        "disparity": [1, 1, "height2", "width2"],
        "confidence": [1, 1, "height4", "width4"],
        "flow": [1, "height4", "width4", 2],
        "intrinsics": [1, 5],
        "motion": [1, 4, 4],
        "available": [1, 3],
        "boxes": [1, BOX_BATCH, 4],
    }
    return shapes[kind], torch.uint8 if kind == "image" else torch.float32


class _Traceable(nn.Module):
    def __init__(self, model: Model, signature: Signature):
        super().__init__()
        self.model, self.signature = model, signature

    def named(self, *inputs: Tensor) -> Tensors:
        return self.signature.compute(self.model, dict(zip(self.signature.inputs, inputs, strict=True)))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.named(*inputs).values())


def export(model: Model, folder: Path) -> None:
    """The manifest is written last, and holds each file's hash: a half-written folder is refused."""
    half = copy.deepcopy(model).half().eval()
    files = {}
    for name, signature in signatures().items():
        path, graph = folder / f"{name}.onnx", _Traceable(half, signature)
        layouts = {tensor: layout(tensor) for tensor in signature.inputs}
        shapes = {tensor: shape for tensor, (shape, _) in layouts.items()}
        sizes = {f"{side}{1 << level}": length >> level for side, length in _TRACED.items() for level in range(6)}
        example = tuple(
            torch.ones([sizes.get(str(side)) or int(side) for side in shape], dtype=dtype)
            for shape, dtype in layouts.values()
        )
        with atomic(path) as draft, torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            outputs = list(graph.named(*example))
            torch.onnx.export(
                graph,
                example,
                draft,
                input_names=signature.inputs,
                output_names=outputs,
                dynamic_axes={
                    tensor: {axis: side for axis, side in enumerate(shape) if isinstance(side, str)}
                    for tensor, shape in shapes.items()
                },
                opset_version=OPSET,
                dynamo=False,
            )
        files[path.name] = {"sha256": digest(path), "inputs": shapes, "outputs": outputs}
    ranges = {f"model.{name}": limits for name, limits in input_ranges(model).items()}  # as the graphs name them
    manifest = {"format": FORMAT, "flowwalk": __version__, "files": files, "training": model.history}
    with atomic(folder / RANGES) as draft:
        draft.write_text(json.dumps(ranges, separators=(",", ":")) + "\n", encoding="utf-8")
    write_json(folder / MANIFEST, manifest | {"ranges": digest(folder / RANGES)})
