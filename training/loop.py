"""One stage of a recipe, on Lightning."""

import logging
import os
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor
from torch.utils.data import DataLoader, default_collate

from flowwalk_ros.errors import FlowwalkError, InputError

from .data.corpus import Corpus
from .data.crops import match_crop
from .networks.model import Model
from .optimiser import Muon
from .pictures import Pictures
from .precision import has_bfloat16
from .recipe import Stage
from .tasks import clips, matches, motion, objects
from .tasks.task import Batch, Lesson, Task, quality_at

log = logging.getLogger(__name__)
TASKS: dict[str, Task] = {"matches": matches, "clips": clips, "objects": objects, "motion": motion}
_WARM_UP = 60  # steps
_FALLING = 0.7  # the share of a stage over which the learning rate falls


def lesson_at(stage: Stage, step: int, seed: tuple[int, ...] = ()) -> tuple[Task, Lesson]:
    turn, place = divmod(step, len(stage.tasks))
    return TASKS[stage.tasks[place]], Lesson(stage, step / stage.steps, quality_at(turn), step=step, seed=seed)


class Batches(torch.utils.data.Dataset[Batch]):
    """A step's batch depends on its seed alone, so a resumed run sees what an unbroken one would."""

    def __init__(self, corpus: Corpus, stage: Stage, seed: tuple[int, ...]):
        self.corpus, self.stage, self.seed = corpus, stage, seed

    def __getitem__(self, step: int) -> Batch:
        rng = np.random.default_rng([*self.seed, step])
        task, lesson = lesson_at(self.stage, step, self.seed)
        size = (self.stage.batch + 1) // 2 if task is clips else self.stage.batch  # a clip is about two examples' work
        batch: Batch = default_collate([task.draw(self.corpus, lesson, rng) for _ in range(size)])
        return batch


class StageModule(lightning.LightningModule):
    def __init__(self, model: Model, corpus: Corpus, stage: Stage, seed: tuple[int, ...]):
        super().__init__()
        self._kept: dict[tuple[int, ...], tuple[Tensor, ...]] = {}
        self.model, self.corpus, self.stage, self.seed = model, corpus, stage, seed
        self._first_loss = self._recent_loss = 0.0  # of the descriptors, for self-paced interleaving

    def training_step(self, batch: Batch, _: int) -> Tensor:
        progress = self.global_step / self.stage.steps
        pace = progress * max(0, 1 - self._recent_loss / self._first_loss) if self._first_loss else 0
        task, lesson = lesson_at(self.stage, self.global_step)
        lesson = replace(lesson, pace=pace, kept=self._kept)
        torch.manual_seed(hash((*self.seed, self.global_rank, self.global_step)) % 2**32)
        losses = task.losses(self.model, batch, lesson)
        if "descriptor" in losses:
            # Every crop is new, so the running loss serves as the paper's validation loss.
            loss = losses["descriptor"].item()
            self._recent_loss = 0.95 * (self._recent_loss or loss) + 0.05 * loss
            self._first_loss = self._first_loss or self._recent_loss * (progress >= 0.05)
        self.log_dict(losses, prog_bar=True, batch_size=self.stage.batch)
        total = torch.stack([self.stage.losses.get(name, 0) * loss for name, loss in losses.items()]).sum()
        if not total.isfinite():
            raise FlowwalkError(f"stage {self.stage.name} diverged at step {self.global_step}: lower its learning_rate")
        return total

    def configure_callbacks(self) -> list[lightning.Callback]:
        rng = np.random.default_rng(0)
        example = self.corpus.real(rng) if self.corpus.runs else self.corpus.render(rng)
        return [Pictures(match_crop(example, self.stage.crop, rng))]

    def train_dataloader(self) -> DataLoader[Batch]:
        batches = Batches(self.corpus, self.stage, (*self.seed, self.global_rank))
        workers = min(len(os.sched_getaffinity(0)) - 1, 14) if self.device.type == "cuda" else 0
        return DataLoader(batches, None, sampler=_RemainingSteps(self), num_workers=workers)

    def configure_optimizers(self) -> Any:
        optimiser = Muon(self.model, self.stage.learning_rate)
        steps, floor = self.stage.steps, self.stage.final_rate

        def rate(step: int) -> float:
            falling = floor + (1 - floor) * (1 - step / steps) / _FALLING
            return min((step + 1) / min(_WARM_UP, steps / 5), 1, falling)

        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, rate)
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["stage"] = self.stage.model_dump_json()
        checkpoint["descriptor_losses"] = self._first_loss, self._recent_loss

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if checkpoint["stage"] != self.stage.model_dump_json():
            raise InputError(f"stage {self.stage.name} was begun with other settings: choose another --out")
        self._first_loss, self._recent_loss = checkpoint["descriptor_losses"]


class _RemainingSteps:
    def __init__(self, module: StageModule):
        self._module = module

    def __iter__(self) -> Iterator[int]:
        return iter(range(self._module.global_step, self._module.stage.steps))

    def __len__(self) -> int:
        return self._module.stage.steps


def fit(module: StageModule, folder: Path, devices: int, machines: int) -> bool:
    """Train, or carry on from `folder`. Returns whether this is the process that writes results."""
    resume = folder / "resume.ckpt"
    if resume.exists():
        log.info("Resuming from %s", resume)
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    trainer = lightning.Trainer(
        devices=devices,
        num_nodes=machines,
        strategy="ddp_find_unused_parameters_true" if devices * machines > 1 else "auto",
        use_distributed_sampler=False,
        precision="bf16-mixed" if has_bfloat16() else "32-true",
        max_steps=module.stage.steps,
        gradient_clip_val=5.0,
        logger=TensorBoardLogger(folder, name="", version=""),
        log_every_n_steps=7,
        callbacks=[
            ModelCheckpoint(
                folder, resume.stem, every_n_train_steps=module.stage.save_every, enable_version_counter=False
            )
        ],
        enable_model_summary=False,
    )
    module.model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")  # advice on loaders and epochs, which does not apply
        trainer.fit(module, ckpt_path=resume if resume.exists() else None, weights_only=True)
    return trainer.is_global_zero
