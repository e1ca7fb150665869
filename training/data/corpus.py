"""All the stored examples of one training run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from rich.progress import track

from flowwalk_ros.files import cache_folder
from flowwalk_ros.perception.images import grey
from flowwalk_ros.recordings.frames import Recording, read_image
from flowwalk_ros.recordings.kitti import IMAGE_SUFFIXES

from .crops import Example, reversed_in_time
from .real import prepare_pairs, prepare_recording
from .rendered import Renders
from .store import load_example


@dataclass(frozen=True)
class Corpus:
    rendered: list[Path]
    runs: list[list[Path]]  # real frames, each run in order of time

    def render(self, rng: np.random.Generator) -> Example:
        return load_example(self.rendered[rng.integers(len(self.rendered))])

    def real(self, rng: np.random.Generator) -> Example:
        """A real frame, with the one before it or, where that has labels, the one after it."""
        run = self.runs[rng.choice(len(self.runs), p=self._shares)]
        index = rng.integers(min(1, len(run) - 1), len(run))
        example = load_example(run[index])
        if "forward" in example and rng.uniform() < 0.7:
            return reversed_in_time(example, load_example(run[index - 1]))
        return example

    def clip(self, rng: np.random.Generator, length: int) -> list[Example]:
        """`length` consecutive real frames."""
        shares = self._shares * [len(run) >= length for run in self.runs]
        run = self.runs[rng.choice(len(self.runs), p=shares / shares.sum())]
        start = rng.integers(len(run) - length + 1)
        return [load_example(folder) for folder in run[start : start + length]]

    @cached_property
    def _shares(self) -> np.ndarray:
        # Neighbouring frames are much alike, so a long run counts for less than its length.
        worth = np.array([len(run) for run in self.runs]) ** 0.8
        return np.asarray(worth / worth.sum())


def prepare_corpus(
    recordings: Sequence[Recording],
    pairs: Sequence[Path],
    textures: Sequence[Path],
    renders: tuple[int, int],
    rectify: bool = False,
) -> Corpus:
    """Label and render whatever is not in the cache yet. `renders` counts those without and with photographs."""
    cache = cache_folder() / "training"
    runs = []
    for recording in track(recordings, "Labelling recordings", disable=not recordings):
        runs += prepare_recording(recording, cache / "real", rectify)
    for folder in pairs:
        runs += prepare_pairs(folder, cache / "real")
    paths = [path for folder in textures for path in sorted(folder.iterdir())]
    photographs = [grey(read_image(path)) for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]
    plain, textured = Renders([], cache / "rendered"), Renders(photographs * 3, cache / "rendered")
    jobs = [(plain if number < renders[0] else textured, number) for number in range(sum(renders))]
    return Corpus([source.prepare(number) for source, number in track(jobs, "Rendering streets")], runs)
