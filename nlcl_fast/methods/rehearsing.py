"""The training that NTD, PuriDivER and Rainbow Memory share: a step for each batch, and epochs after each task."""

from collections.abc import Iterator
from typing import ClassVar, TypeVar

import torch
from pydantic import Field
from torch import Tensor

from nlcl_fast import ops
from nlcl_fast.engine import SGD, restart_schedule
from nlcl_fast.methods.settings import Restarts, Settings
from nlcl_fast.methods.setup import Privilege, Setup
from nlcl_fast.methods.stepwise import Stepwise


class RehearsingSettings(Settings, frozen=True):
    online_lr: float = Field(0.001, gt=0)
    epochs: Restarts = 255
    lr: float = Field(0.05, gt=0)
    least_lr: float = Field(5e-4, ge=0)
    weight_decay: float = Field(1e-4, ge=0)
    cutmix: float = Field(0.5, ge=0, le=1)


SettingsT = TypeVar("SettingsT", bound=RehearsingSettings)

_WEB_SET = {"epochs": 127}


class Rehearsing(Stepwise[SettingsT]):
    gpu_model = "resnet18-ntd"
    privileges: ClassVar[tuple[Privilege, ...]] = ("task boundaries",)
    defaults_for: ClassVar = {
        "pretrained": {"online_lr": 1e-4, "lr": 1e-3, "least_lr": 1e-5},
        "demo": {"batch": 8},
        "mini-webvision": _WEB_SET,
        "food-101n": _WEB_SET,
    }
    saved = *Stepwise.saved, "optimiser"

    def __init__(self, setup: Setup, settings: SettingsT) -> None:
        super().__init__(setup, settings)
        self.optimiser = SGD(self.model, settings.online_lr, 0.9, settings.weight_decay, nesterov=True)
        self.memory_epochs = settings.epochs
        self._rehearsal = self.training_loop(self._prepared, self._descend)

    def replayed(self) -> int:
        """Memory samples join the stream's from the second task on."""
        return min(self.settings.batch, self.stored) if self.tasks_ended else 0

    def with_replay(self, x: Tensor, y: Tensor, replayed: int) -> tuple[Tensor, Tensor]:
        if not replayed:
            return x, y
        slots = self.memory.draw(replayed, self.engine.generator)
        return torch.cat([x, self.views.strong(self.samples, slots)]), torch.cat([y, self.memory.labels[slots]])

    def train_on(self, samples: Tensor, labels: Tensor) -> Tensor:
        """One step with CutMix. Returns the loss."""
        return self._descend(*self._mixed(samples, labels))

    def _mixed(self, samples: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return self.views.cutmix(samples, labels, self.classes, self.settings.cutmix)

    def _descend(self, inputs: Tensor, targets: Tensor) -> Tensor:
        self.engine.descend(loss := ops.soft_label_loss(self.logits(inputs), targets), self.optimiser)
        return loss.detach()

    def rehearse(self, epoch: int) -> None:
        self.restart_at(epoch)
        self.plain_epoch(self.settings.batch)

    def restart_at(self, epoch: int) -> None:
        self.optimiser.set_lr(restart_schedule(epoch, self.settings.lr, self.settings.least_lr))

    def plain_epoch(self, batch: int) -> None:
        self._rehearsal(zip(self.minibatches(self.stored, batch)))

    def _prepared(self, slots: Tensor) -> tuple[Tensor, Tensor]:
        return self._mixed(self.views.strong(self.samples, slots), self.memory.labels[slots])

    def end_task(self) -> Iterator[int]:
        yield from super().end_task()
        self.optimiser.forget_momentum()
        self.optimiser.set_lr(self.settings.online_lr)
