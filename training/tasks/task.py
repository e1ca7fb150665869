"""What a task is given, and what it must provide."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from torch import Tensor

from flowwalk_ros.engines.models import QUALITIES, Quality

from ..data.corpus import Corpus
from ..data.crops import Example
from ..networks.model import Model
from ..recipe import Stage

Batch = dict[str, Tensor]
Kept = dict[tuple[int, ...], tuple[Tensor, ...]]


def quality_at(turn: int) -> Quality:
    return QUALITIES["accurate" if turn % 5 in (1, 3) else "fast"]


@dataclass(frozen=True)
class Lesson:
    """The state of training at one step."""

    stage: Stage
    progress: float  # through the stage, from 0 to 1
    quality: Quality  # the two qualities share their weights, and take turns
    pace: float | Tensor = 0  # R of self-paced interleaving
    step: int = 0
    seed: tuple[int, ...] = ()
    kept: Kept | None = None  # by `scenes`, from step to step

    @property
    def masks_occlusions(self) -> bool:
        return self.progress >= self.stage.unmasked

    def wants(self, *losses: str) -> bool:
        return any(self.stage.losses.get(name) for name in losses)


class Task(Protocol):
    def draw(self, corpus: Corpus, lesson: Lesson, rng: np.random.Generator) -> Example: ...

    def losses(self, model: Model, batch: Batch, lesson: Lesson) -> dict[str, Tensor]: ...
