"""Noisy Test Debiasing: plain online learning, a memory of low-loss samples, and epochs over it after each task."""

from collections.abc import Iterator
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from nlcl_fast import ops
from nlcl_fast.engine import SGD, cosine
from nlcl_fast.methods.base import Settings, Setup, Stepwise
from nlcl_fast.models.layers import pools
from nlcl_fast.samplers.ntd import NTDPolicy
from nlcl_fast.samplers.scoring import in_parts


class NTDSettings(Settings, frozen=True):
    online_lr: float = Field(0.001, gt=0)
    epochs: int = Field(255, ge=0)
    lr: float = Field(0.05, gt=0)
    least_lr: float = Field(5e-4, ge=0)
    weight_decay: float = Field(1e-4, ge=0)
    cutmix: float = Field(0.5, ge=0, le=1)
    mean_logits: bool = False
    rescore: bool = False


def restart_schedule(epoch: int, highest: float, lowest: float) -> float:
    """A cosine that restarts after 1, 2, 4, ... epochs."""
    period = 1 << (epoch + 1).bit_length() - 1
    return cosine((epoch + 1 - period) / period, highest, lowest)


class NTD(Stepwise[NTDSettings]):
    settings_type = NTDSettings
    gpu_model = "resnet18-ntd"
    knows_task_boundaries = True
    defaults_for: ClassVar = {"pretrained": {"online_lr": 1e-4, "lr": 1e-3, "least_lr": 1e-5}}
    saved = *Stepwise.saved, "optimiser", "tasks_ended", "epoch"

    def __init__(self, setup: Setup, settings: NTDSettings) -> None:
        super().__init__(setup, settings)
        self.optimiser = SGD(self.model, settings.online_lr, 0.9, settings.weight_decay, nesterov=True)
        self.policy = NTDPolicy(self._crop_logits, settings.mean_logits, settings.rescore)
        self.tasks_ended = self.epoch = 0
        self._graphed_rehearsal = self.engine.graphed(self._rehearse)

    def step_arguments(self, arriving: int) -> tuple[int, int]:
        replayed = min(self.settings.batch, self.stored) if self.tasks_ended else 0
        return replayed, self.policy.stale(self.offered, arriving, self.memory.capacity)

    def step(self, x: Tensor, y: Tensor, positions: Tensor, replayed: int, stale: int) -> None:
        if replayed:
            slots = self.memory.draw(replayed, self.engine.generator)
            self._train(
                torch.cat([x, self.views.strong(self.samples, slots)]), torch.cat([y, self.memory.labels[slots]])
            )
        else:
            self._train(x, y)
        self.policy.refresh(self.memory, stale)
        scores = self.policy.score(in_parts(self._crop_logits, x), y)
        self.memory.admit(y, scores, {"samples": x, "positions": positions})

    def end_task(self) -> Iterator[int]:
        # A lone leftover joins the batch before it. Without batch statistics, a step at this rate can diverge.
        cuts = list(range(self.settings.batch, self.stored - 1, self.settings.batch))
        while self.stored and self.epoch < self.settings.epochs:
            self.optimiser.set_lr(restart_schedule(self.epoch, self.settings.lr, self.settings.least_lr))
            for slots in self.memory.draw(self.stored, self.engine.generator).tensor_split(cuts):
                self._graphed_rehearsal(slots)
            self.epoch += 1
            yield self.stored
        self.optimiser.forget_momentum()
        self.optimiser.set_lr(self.settings.online_lr)
        self.tasks_ended, self.epoch = self.tasks_ended + 1, 0

    def rehearsed_after(self, offered: int) -> int:
        return self.settings.epochs * min(offered, self._limits[self.memory])

    def _rehearse(self, slots: Tensor) -> None:
        self._train(self.views.strong(self.samples, slots), self.memory.labels[slots])

    def _train(self, pictures: Tensor, labels: Tensor) -> None:
        inputs, targets = self.views.cutmix(pictures, labels, self.classes, self.settings.cutmix)
        self.engine.descend(ops.soft_label_loss(self.logits(inputs), targets), self.optimiser)

    def _crop_logits(self, pictures: Tensor) -> Tensor:
        return self.view_logits(self.views.cropped_inputs(pictures, resized=not pools(self.model)))
