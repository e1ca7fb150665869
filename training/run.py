"""A whole training run: recordings and a recipe in, a checkpoint out."""

import logging
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import lightning

from flowwalk_ros.errors import InputError
from flowwalk_ros.files import write_json

from .data.corpus import Corpus, Sources, prepare_corpus
from .loop import StageModule, fit
from .networks.model import Model
from .recipe import Recipe, Stage
from .score import label_free_score
from .self_labels import self_labelled

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scores:
    """Label-free errors on held-back frames; lower is better."""

    before: dict[str, float]
    after: dict[str, float]

    @property
    def better(self) -> bool:
        return all(self.after[name] < error for name, error in self.before.items())


def train(
    recipe: Recipe, sources: Sources, out: Path, devices: int = 1, machines: int = 1, skip: int = 0
) -> Scores | None:
    """Writes `out/checkpoint.pt`. Run again after a kill, it carries on from its last saved step.

    `skip` leaves out that many stages, which must be the last that the starting checkpoint had.
    """
    lightning.seed_everything(recipe.seed, verbose=False)
    model = Model.load(recipe.start) if recipe.start else Model()
    stages = _remaining(recipe, model, skip)
    if any(stage.needs_video for stage in stages) and not (sources.recordings or sources.pairs):
        raise InputError("this recipe trains on real video: give at least one recording")
    corpus, held_back = prepare_corpus(sources, *_renders(recipe, stages)).split(recipe.held_back)
    with closing(corpus.varied):
        for stage in stages:
            _check(stage, corpus.for_stage(stage))
        before = label_free_score(model, held_back)
        model, writes = _run_stages(model, recipe, skip, corpus, out, (devices, machines))
    if not writes:
        return None
    model.save(out / "checkpoint.pt")
    if not held_back:
        return None
    scores = Scores(before, label_free_score(model, held_back))
    write_json(out / "scores.json", {"format": 1, **asdict(scores), "better": scores.better})
    return scores


def _run_stages(
    model: Model, recipe: Recipe, skip: int, corpus: Corpus, out: Path, processes: tuple[int, int]
) -> tuple[Model, bool]:
    """The trained model, and whether this is the process that writes results."""
    writes = True
    for number, stage in enumerate(recipe.stages[skip:], skip):
        if set(stage.tasks) == {"motion"} and stage.real_share == 1 and not corpus.boxed:
            log.warning("Leaving out stage %s, since no frame has boxes: give --detections or --detector", stage.name)
            continue
        folder = out / f"{number}-{stage.name}"
        record = stage.model_dump(mode="json") | {"seed": recipe.seed, "data": corpus.summary(stage)}
        if (folder / "checkpoint.pt").exists():
            model = Model.load(folder)
            if model.history[-1] != record:
                raise InputError(f"{folder} was trained with other settings or data: choose another --out")
            continue
        log.info("Stage %d of %d: %s", number + 1, len(recipe.stages), stage.name)
        relabelled = self_labelled([frame for run in corpus.runs for frame in run], model) if stage.self_labels else {}
        data = replace(corpus.for_stage(stage), relabelled=relabelled)
        corpus.varied.wait_for(stage.renders_at(0), shown=True)
        module = StageModule(model, data, stage, (recipe.seed, number))
        writes = fit(module, folder, *processes)
        model.history.append(record)
        if writes:
            model.save(folder / "checkpoint.pt")
        # As the file has them, so that a run that was stopped here goes on alike.
        model.half().float()
    return model, writes


def recorded_stages(model: Model) -> list[Stage]:
    settings = ({name: record[name] for name in record.keys() - {"seed", "data"}} for record in model.history)
    return [Stage.model_validate(stage) for stage in settings]


def _remaining(recipe: Recipe, model: Model, skip: int) -> list[Stage]:
    if skip >= len(recipe.stages):
        raise InputError(f"--skip {skip} leaves none of the recipe's {len(recipe.stages)} stages")
    if skip and recorded_stages(model)[-skip:] != recipe.stages[:skip]:
        raise InputError(f"--skip {skip} needs a --checkpoint whose last stages are the recipe's first {skip}")
    return recipe.stages[skip:]


def _renders(recipe: Recipe, stages: list[Stage]) -> tuple[int, int, int, int]:
    """How many plain, textured, crowded and varied scenes these stages need."""
    crowded = {stage.crowded for stage in stages if not stage.varied_renders}
    return (
        recipe.renders * (False in crowded),
        recipe.renders_with_photographs * (False in crowded),
        recipe.crowded_renders * (True in crowded),
        max(stage.varied_renders for stage in stages),
    )


def _check(stage: Stage, corpus: Corpus) -> None:
    if stage.needs_renders and not corpus.rendered:
        count = "crowded_renders" if stage.crowded else "renders"
        raise InputError(f"stage {stage.name} needs rendered scenes, but the recipe has `{count}: 0`")
    if stage.needs_clips and max(map(len, corpus.runs), default=0) < stage.longest_cycle:
        raise InputError(f"stage {stage.name} needs a recording with {stage.longest_cycle} consecutive frames")
