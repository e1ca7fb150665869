"""A whole training run: recordings and a recipe in, a checkpoint out."""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path

import lightning

from flowwalk_ros.errors import InputError
from flowwalk_ros.files import write_json

from .data.corpus import Corpus, Sources, prepare_corpus
from .loop import StageModule, fit
from .networks.model import Model
from .recipe import Recipe, Stage
from .score import label_free_score

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scores:
    """Label-free errors on held-back frames; lower is better."""

    before: dict[str, float]
    after: dict[str, float]

    @property
    def better(self) -> bool:
        return all(self.after[name] < error for name, error in self.before.items())


def train(recipe: Recipe, sources: Sources, out: Path, devices: int = 1, machines: int = 1) -> Scores | None:
    """Writes `out/checkpoint.pt`. Run again after a kill, it carries on from its last saved step."""
    lightning.seed_everything(recipe.seed, verbose=False)
    model = Model.load(recipe.start) if recipe.start else Model()
    if any(stage.needs_video for stage in recipe.stages) and not (sources.recordings or sources.pairs):
        raise InputError("this recipe trains on real video: give at least one recording")
    renders = recipe.renders, recipe.renders_with_photographs, recipe.crowded_renders
    corpus, held_back = prepare_corpus(sources, *renders).split(recipe.held_back)
    for stage in recipe.stages:
        _check(stage, corpus.for_stage(stage.crowded))
    before = label_free_score(model, held_back)

    writes = True
    for number, stage in enumerate(recipe.stages):
        folder = out / f"{number}-{stage.name}"
        record = stage.model_dump(mode="json") | {"seed": recipe.seed, "data": corpus.summary}
        if (folder / "checkpoint.pt").exists():
            model = Model.load(folder)
            if model.history[-1] != record:
                raise InputError(f"{folder} was trained with other settings or data: choose another --out")
            continue
        log.info("Stage %d of %d: %s", number + 1, len(recipe.stages), stage.name)
        module = StageModule(model, corpus.for_stage(stage.crowded), stage, (recipe.seed, number))
        writes = fit(module, folder, devices, machines)
        model.history.append(record)
        if writes:
            model.save(folder / "checkpoint.pt")
    if not writes:
        return None
    model.save(out / "checkpoint.pt")
    if not held_back:
        return None
    scores = Scores(before, label_free_score(model, held_back))
    write_json(out / "scores.json", {"format": 1, **asdict(scores), "better": scores.better})
    return scores


def _check(stage: Stage, corpus: Corpus) -> None:
    if stage.needs_renders and not corpus.rendered:
        count = "crowded_renders" if stage.crowded else "renders"
        raise InputError(f"stage {stage.name} needs rendered scenes, but the recipe has `{count}: 0`")
    if "clips" in stage.tasks and max(map(len, corpus.runs), default=0) < stage.longest_cycle:
        raise InputError(f"stage {stage.name} needs a recording with {stage.longest_cycle} consecutive frames")
