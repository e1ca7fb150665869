"""Trains each method at one small budget, and scores it on KITTI scenes with truth.

python -m flowwalk_training.ablations CLIPS KITTI_2015 KITTI_2012 --steps 300
"""

import tempfile
from collections.abc import Iterator
from copy import deepcopy
from itertools import pairwise
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch
from torch import Tensor

from flowwalk_ros.arrays import Array
from flowwalk_ros.engines.models import SIZE_STEP
from flowwalk_ros.evaluation.formulas import Tally, errors
from flowwalk_ros.perception.rig.images import grey, resized
from flowwalk_ros.recordings.kitti_benchmark import BenchmarkScene, benchmark_scenes, decode_disparity, decode_flow
from flowwalk_ros.recordings.opening import Source, expand

from .data.corpus import Corpus, Sources, prepare_corpus
from .loop import StageModule, fit
from .networks.blocks import sample
from .networks.encoder import Features
from .networks.model import Model
from .networks.walk import window_offsets
from .recipe import Stage

_SYNTHESIS = {"photometric": 10, "depth_smoothness": 0.3}
_WALK = {"cycle": 1, "flow_smoothness": 2}
_REGRESSOR = _WALK | {"boundary": 0.3}
_PLAIN = {"tasks": ["clips"], "regressor": False}
_GENTLY = {"tasks": ["clips"], "learning_rate": 3e-4}
# For each starting point, the stages that are tried from it.
VARIANTS: dict[str, dict[str, dict[str, Any]]] = {
    "random": {
        "View synthesis": {"losses": _SYNTHESIS},
        "Weak stereo labels": {"losses": {"stereo": 1}},
        "Both": {"losses": _SYNTHESIS | {"stereo": 1}},
        "Cycles of 2 to 4 frames": _PLAIN | {"losses": _WALK},
        **{
            f"Descriptors, {kind} negatives": {"losses": {"descriptor": 1}, "negatives": kind}
            for kind in ("near", "interleaved", "spci")
        },
    },
    "procedural": {
        "Cycles of 2 frames": _GENTLY | _PLAIN | {"losses": _WALK, "longest_cycle": 2},
        "Cycles of 2 to 4 frames": _GENTLY | _PLAIN | {"losses": _WALK},
        "The same without smoothness": _GENTLY | _PLAIN | {"losses": {"cycle": 1}},
        "With the regressor: feature loss": _GENTLY | {"losses": _REGRESSOR | {"feature": 1}},
        "With the regressor: census loss": _GENTLY | {"losses": _REGRESSOR | {"census": 10}},
        "With the regressor: both": _GENTLY | {"losses": _REGRESSOR | {"feature": 1, "census": 10}},
    },
}
_DISPLACEMENTS = (0, 5, 10, 20, 30, 45, 60, 90, np.inf)
_BANDS = [f"{low}-{high}" for low, high in pairwise(_DISPLACEMENTS)]


def distractors(source: Tensor, target: Tensor, starts: Array, flows: Array) -> Array:
    """For each start (N, 2), the cells within 25 px of its true match that look more like it than the match does."""
    offsets = window_offsets(6, source.device)
    offsets = offsets[:, (offsets.norm(dim=0) <= 25 / 4) & (offsets.norm(dim=0) > 0)]
    here, there = (
        torch.from_numpy((places.T + 0.5) / 4 - 0.5).float()[None, ..., None] for places in (starts, starts + flows)
    )
    anchors = sample(source, here)
    true, others = (
        (anchors * torch.nn.functional.normalize(sample(target, places))).sum(1)
        for places in (there, there + offsets[None, :, None])
    )
    return (others > true).sum(-1)[0].numpy()


@torch.no_grad()
def _score(model: Model, scenes: list[BenchmarkScene], stereo: bool, regress: bool) -> dict[str, float]:
    tally = Tally()
    for scene in scenes:
        stored, other = (
            (scene.truth("disp_noc_0"), scene.image(1, 10)) if stereo else (scene.truth("flow_noc"), scene.image(0, 11))
        )
        left = scene.image(0, 10)
        if stored is None or other is None or left is None:
            continue
        full = left.shape[1::-1]
        size = round(full[0] / SIZE_STEP) * SIZE_STEP, round(full[1] / SIZE_STEP) * SIZE_STEP
        scale, (source, target, darker) = np.divide(full, size), _features(model, size, left, other, other // 5 * 3)
        if stereo:
            disparity, truth = (
                2 * scale[0] * model.stereo(source, target, 1).disparity[0, 0].numpy(),
                decode_disparity(stored),
            )
            tally.add("D1", 100.0 * errors(resized(disparity, full), truth)[1][np.isfinite(truth)])
            continue
        truth = decode_flow(stored)
        labelled = np.isfinite(truth[..., 0])
        for name, features in (("Fl", target), ("Fl, darker", darker)):
            flow = 4 * scale * model.walk(source, features, True, regress).flow[0].permute(1, 2, 0).numpy()
            tally.add(name, 100.0 * errors(resized(flow, full), truth)[1][labelled])
        starts, flows = np.argwhere(labelled)[::40, ::-1], truth[labelled][::40]
        counts = distractors(source.stride4, target.stride4, (starts + 0.5) / scale - 0.5, flows / scale)
        for band, name in enumerate(_BANDS, 1):
            tally.add(name, counts[np.digitize(np.linalg.norm(flows, axis=1), _DISPLACEMENTS) == band])
    return tally.means()


def _features(model: Model, size: tuple[int, int], *images: Array) -> list[Features]:
    return model.encode(*(torch.from_numpy(resized(grey(image), size))[None, None] for image in images))


def _rows(
    corpus: Corpus, scenes: list[BenchmarkScene], steps: int, start: str
) -> Iterator[tuple[str, dict[str, float]]]:
    torch.manual_seed(0)
    first = Model() if start == "random" else Model.load(start)
    yield f"From {start} weights", _score(first, scenes, True, False) | _score(first, scenes, False, False)
    if start != "random":
        yield "The same with the regressor", _score(first, scenes, False, True)
    for name, changes in VARIANTS[start].items():
        common = {"name": "ablation", "steps": steps, "tasks": ["matches"], "real_share": 1, "crop": (384, 128)}
        stage, model = Stage.model_validate(common | changes), deepcopy(first)
        with tempfile.TemporaryDirectory() as folder:
            fit(StageModule(model, corpus, stage, (0,)), Path(folder), 1, 1)
        stereo = bool(stage.losses.keys() & {"stereo", "photometric"})
        yield name, _score(model.cpu(), scenes, stereo, "boundary" in stage.losses)


@click.command(help=__doc__)
@click.argument("clips", type=click.Path(exists=True, path_type=Path))
@click.argument("benchmarks", type=click.Path(exists=True, path_type=Path), nargs=-1, required=True)
@click.option("--steps", default=300)
def main(clips: Path, benchmarks: tuple[Path, ...], steps: int) -> None:
    columns = ["D1", "Fl", "Fl, darker", *_BANDS]
    lines = [" | ".join(["Training", *columns]), "|".join(["---"] * (len(columns) + 1))]
    corpus = prepare_corpus(Sources([source.open() for source in expand(Source(clips))]), 0, 0)
    scenes = [scene for path in benchmarks for scene in benchmark_scenes(path)]
    for name, figures in (row for start in VARIANTS for row in _rows(corpus, scenes, steps, start)):
        lines.append(" | ".join([name, *(f"{figures[column]:.1f}" if column in figures else "" for column in columns)]))
    click.echo("\n".join(f"| {line} |" for line in lines))


if __name__ == "__main__":
    main()
