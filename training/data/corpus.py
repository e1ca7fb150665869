"""All the stored examples of one training run."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from rich.progress import track

from flowwalk_ros.errors import InputError
from flowwalk_ros.files import cache_folder
from flowwalk_ros.perception.settings import Settings
from flowwalk_ros.recordings.frames import Recording
from flowwalk_ros.recordings.kitti import IMAGE_SUFFIXES
from flowwalk_ros.street.library import Library

from ..recipe import Stage
from .crops import Example, reversed_in_time
from .real import Boxed, MaskTeacher, prepare_pairs, prepare_recording, with_masks
from .rendered import Kind, Renders
from .rendering import Rendering
from .store import load_example


@dataclass(frozen=True)
class Sources:
    recordings: Sequence[Recording] = ()
    pairs: Sequence[Path] = ()  # folders with `left/` and `right/`
    textures: Sequence[Path] = ()  # folders of photographs for the renderer
    settings: Settings = field(default_factory=Settings)
    meshes: Path | None = None  # a folder as `street.library` describes it
    mask_teacher: MaskTeacher | None = None


@dataclass(frozen=True)
class Corpus:
    rendered: list[Path]
    runs: list[list[Path]]  # real frames, each run in order of time
    boxed: list[Boxed] = field(default_factory=list)
    crowded: list[Path] = field(default_factory=list)
    varied: Rendering = field(default_factory=Rendering)
    photographs: int = 0
    meshes: int = 0
    relabelled: dict[Path, Path] = field(default_factory=dict)  # by real frame: labels in the place of its own
    growing: bool = False  # whether the later renders joined later, and have had fewer turns

    @property
    def has_masks(self) -> bool:
        return any(entry.masks for entry in self.boxed)

    def summary(self, stage: Stage) -> dict[str, int]:
        """What a stage sees, for the checkpoint's history."""
        real = stage.needs_video or stage.real_share > 0
        boxed = len(self.boxed) * bool(stage.real_share and {"objects", "motion"} & set(stage.tasks))
        return {
            "renders": len(self.for_stage(stage).rendered),
            "photographs": self.photographs,
            "meshes": self.meshes * bool(stage.varied_renders),
            "real_frames": sum(map(len, self.runs)) * real,
            "real_frames_with_boxes": boxed,
            "real_frames_with_masks": boxed * self.has_masks,
        }

    def split(self, share: float) -> tuple["Corpus", list[Path]]:
        """Hold back the end of each run. The frame before that goes unused, since the two overlap."""
        cuts = [len(run) - round(len(run) * share) for run in self.runs]
        held_back = [frame for run, cut in zip(self.runs, cuts, strict=True) for frame in run[cut:]]
        runs = [kept for run, cut in zip(self.runs, cuts, strict=True) if (kept := run[: cut - (cut < len(run))])]
        used = {frame for run in runs for frame in run}
        return replace(self, runs=runs, boxed=[entry for entry in self.boxed if entry.frame in used]), held_back

    def for_stage(self, stage: Stage) -> "Corpus":
        if stage.varied_renders:
            return replace(self, rendered=self.varied.folders[: stage.varied_renders])
        return replace(self, rendered=self.crowded) if stage.crowded else self

    def at_step(self, stage: Stage, step: int) -> "Corpus":
        if not stage.opening_renders:
            return self
        return replace(self, rendered=self.rendered[: stage.renders_at(step)], growing=True)

    def real_with_boxes(self, rng: np.random.Generator) -> Example:
        entry = self.boxed[rng.integers(len(self.boxed))]
        extra = {"previous_right": load_example(entry.previous)["right"], "boxes": entry.boxes, "motion": entry.motion}
        return load_example(entry.frame) | extra | (load_example(entry.masks) if entry.masks else {})

    def render_with_boxes(self, rng: np.random.Generator) -> Example:
        """A render with at least two road users that are large and visible enough for a detector."""
        for _ in range(1000):
            example = self.render(rng)
            rows = np.array(example["objects"])
            sizes = rows[:, 3:5] - rows[:, 1:3]
            rows = rows[(sizes.min(1) >= 7) & (rows[:, 5] > 0.15 * sizes.prod(1))]
            if len(rows) >= 2:
                return example | {"ids": rows[:, 0], "boxes": rows[:, 1:5], "speeds": rows[:, 6]}
        raise InputError("the rendered scenes hold too few road users: raise the recipe's `renders`")

    def render(self, rng: np.random.Generator, only: Container[str] | None = None) -> Example:
        number = rng.integers(len(self.rendered), size=1 + self.growing).max()
        return load_example(self.rendered[number], only)

    def real(self, rng: np.random.Generator) -> Example:
        """A real frame, with the one before it or, where that has labels, the one after it."""
        run = self.runs[rng.choice(len(self.runs), p=self._shares)]
        index = rng.integers(min(1, len(run) - 1), len(run))
        example = self._labelled(run[index])
        if "forward" in example and rng.uniform() < 0.7:
            return reversed_in_time(example, self._labelled(run[index - 1]))
        return example

    def clip(self, rng: np.random.Generator, length: int) -> list[Example]:
        """`length` consecutive real frames."""
        shares = self._shares * [len(run) >= length for run in self.runs]
        run = self.runs[rng.choice(len(self.runs), p=shares / shares.sum())]
        start = rng.integers(len(run) - length + 1)
        return [load_example(folder) for folder in run[start : start + length]]

    def _labelled(self, frame: Path) -> Example:
        return load_example(frame) | (load_example(self.relabelled[frame]) if self.relabelled else {})

    @cached_property
    def _shares(self) -> np.ndarray:
        # Neighbouring frames are much alike, so a long run counts for less than its length.
        worth = np.array([len(run) for run in self.runs]) ** 0.8
        return np.asarray(worth / worth.sum())


def prepare_corpus(
    sources: Sources, plain_renders: int, textured_renders: int, crowded_renders: int = 0, varied_renders: int = 0
) -> Corpus:
    """Label and render whatever is not in the cache yet. The varied scenes are still being rendered on return."""
    cache = cache_folder() / "training"
    paths = [path for folder in sources.textures for path in sorted(folder.iterdir())]
    photographs = [path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]
    library = Library(sources.meshes)
    runs, boxed = _prepare_real(sources, cache)

    def rendering(kind: Kind, numbers: range, pictures: list[Path]) -> Rendering:
        return Rendering(Renders(pictures, cache / "rendered", kind, library), numbers) if numbers else Rendering()

    usual = rendering("plain", range(plain_renders), []).finished()
    usual += rendering("plain", range(plain_renders, plain_renders + textured_renders), photographs).finished()
    crowded = rendering("crowded", range(crowded_renders), photographs).finished()
    varied = rendering("varied", range(varied_renders), photographs)
    seen = len(photographs) if textured_renders or crowded_renders or varied_renders else 0
    return Corpus(usual, runs, boxed, crowded, varied, seen, len(library))


def _prepare_real(sources: Sources, cache: Path) -> tuple[list[list[Path]], list[Boxed]]:
    runs: list[list[Path]] = []
    boxed: list[Boxed] = []
    for recording in track(sources.recordings, "Labelling recordings", disable=not sources.recordings):
        more_runs, more_boxed = prepare_recording(recording, cache / "real", sources.settings)
        runs, boxed = runs + more_runs, boxed + more_boxed
    for folder in sources.pairs:
        runs += prepare_pairs(folder, cache / "real")
    if sources.mask_teacher:
        if not boxed:
            raise InputError("the mask teacher needs boxes on the recordings: give --detections or --detector")
        taught = (with_masks(entry, sources.mask_teacher, cache / "masks") for entry in track(boxed, "Labelling masks"))
        boxed = [entry for entry in taught if entry]
    return runs, boxed
