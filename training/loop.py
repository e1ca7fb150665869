"""One stage of a recipe, on Lightning."""

import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor
from torch.utils.data import DataLoader, default_collate

from flowwalk_ros.engines.device import CORES
from flowwalk_ros.errors import FlowwalkError, InputError

from .data.corpus import Corpus
from .data.crops import match_crop
from .data.store import load_example
from .networks.model import Model
from .optimiser import Muon
from .pictures import Pictures
from .precision import has_bfloat16
from .recipe import Stage
from .replay import Losses, Replay
from .tasks import clips, matches, motion, objects
from .tasks.task import Batch, Kept, Lesson, Task, quality_at

log = logging.getLogger(__name__)
TASKS: dict[str, Task] = {"matches": matches, "clips": clips, "objects": objects, "motion": motion}
_MOST_LOADERS = 12  # processes that draw batches for a GPU
_LOG_EVERY = 7  # steps, which shares no factor with the usual turns of tasks and qualities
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
        corpus = self.corpus.at_step(self.stage, step)
        batch: Batch = default_collate([task.draw(corpus, lesson, rng) for _ in range(size)])
        return batch


class StageModule(lightning.LightningModule):
    def __init__(self, model: Model, corpus: Corpus, stage: Stage, seed: tuple[int, ...]):
        super().__init__()
        self.model, self.corpus, self.stage, self.seed = model, corpus, stage, seed
        self._kept: Kept = {}
        self._replays: dict[object, Replay] = {}
        self._gradients: Sequence[Tensor | None] | None = None  # from a replay
        self._unread: Losses = {}  # a step's losses are read at the next, so that a GPU is not waited for
        self._weights = list(model.parameters())
        self._first_loss = self._recent_loss = 0.0  # of the descriptors, for self-paced interleaving

    def training_step(self, batch: Batch, _: int) -> Tensor:
        self._read_losses()
        task, lesson = lesson_at(self.stage, self.global_step)
        pace = lesson.progress * max(0, 1 - self._recent_loss / self._first_loss) if self._first_loss else 0
        batch = batch | {"pace": torch.full((), pace, dtype=torch.float32, device=self.device)}
        torch.manual_seed(hash((*self.seed, self.global_rank, self.global_step)) % 2**32)
        if self.device.type == "cuda" and self.trainer.world_size == 1:
            kind = task, lesson.quality, lesson.masks_occlusions, *(values.shape for values in batch.values())
            if kind not in self._replays:
                self._replays[kind] = Replay(partial(self._losses, task, lesson), batch, self._weights)
            self._unread, self._gradients = self._replays[kind](batch)
        else:
            self._unread = self._losses(task, replace(lesson, kept=self._kept), batch)
        return self._unread["total"]

    def backward(self, loss: Tensor, *arguments: Any, **options: Any) -> None:
        if self._gradients is None:
            super().backward(loss, *arguments, **options)
        else:
            for weight, gradient in zip(self._weights, self._gradients, strict=True):
                weight.grad = gradient

    def on_train_end(self) -> None:
        self._read_losses()

    def _losses(self, task: Task, lesson: Lesson, batch: Batch) -> Losses:
        losses = task.losses(self.model, batch, replace(lesson, pace=batch["pace"]))
        weighted = [self.stage.losses.get(name, 0) * loss for name, loss in losses.items()]
        return losses | {"total": torch.stack(weighted).sum()}

    def _read_losses(self) -> None:
        if not self._unread:
            return
        losses = dict(zip(self._unread, torch.stack([*self._unread.values()]).tolist(), strict=True))
        self._unread, step = {}, self.global_step - 1
        if not math.isfinite(losses.pop("total")):
            raise FlowwalkError(f"stage {self.stage.name} diverged at step {step}: lower its learning_rate")
        if "descriptor" in losses:
            # Every crop is new, so the running loss serves as the paper's validation loss.
            self._recent_loss = 0.95 * (self._recent_loss or losses["descriptor"]) + 0.05 * losses["descriptor"]
            self._first_loss = self._first_loss or self._recent_loss * (step >= 0.05 * self.stage.steps)
        if step % _LOG_EVERY == 0 and self.logger:
            self.logger.log_metrics(losses, step)

    def configure_callbacks(self) -> list[lightning.Callback]:
        rng = np.random.default_rng(0)
        example = self.corpus.real(rng) if self.corpus.runs else load_example(self.corpus.rendered[0])
        return [Pictures(match_crop(example, self.stage.crop, rng))]

    def train_dataloader(self) -> DataLoader[Batch]:
        batches = Batches(self.corpus, self.stage, (*self.seed, self.global_rank))
        on_gpu = self.device.type == "cuda"
        workers = min(CORES - 1, _MOST_LOADERS) * on_gpu
        return DataLoader(
            batches,
            None,
            sampler=_RemainingSteps(self),
            num_workers=workers,
            multiprocessing_context="fork" if workers else None,  # they start at once, and share the corpus
            pin_memory=on_gpu,
            worker_init_fn=lambda _: cv2.setNumThreads(1),
        )

    def configure_optimizers(self) -> Any:
        optimiser = Muon(self.model, self.stage.learning_rate)
        steps, floor = self.stage.steps, self.stage.final_rate

        def rate(step: int) -> float:
            falling = floor + (1 - floor) * (1 - step / steps) / _FALLING
            return min((step + 1) / min(_WARM_UP, steps / 5), 1, falling)

        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, rate)
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._read_losses()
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
        corpus, stage = self._module.corpus, self._module.stage
        for step in range(self._module.global_step, stage.steps):
            if stage.opening_renders:
                corpus.varied.wait_for(stage.renders_at(step))
            yield step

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
        benchmark=True,
        callbacks=[
            ModelCheckpoint(
                folder, resume.stem, every_n_train_steps=module.stage.save_every, enable_version_counter=False
            )
        ],
        enable_model_summary=False,
    )
    module.model.to(memory_format=torch.channels_last)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")  # advice on loaders and epochs, which does not apply
        trainer.fit(module, ckpt_path=resume if resume.exists() else None, weights_only=True)
    return trainer.is_global_zero
