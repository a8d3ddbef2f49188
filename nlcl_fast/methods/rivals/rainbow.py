"""Rainbow Memory: after each task, keep samples of every degree of uncertainty, and train on those."""

from collections.abc import Iterator

import torch
from pydantic import Field
from torch import Tensor

from nlcl_fast.methods.rehearsing import Rehearsing, RehearsingSettings
from nlcl_fast.methods.settings import Batch
from nlcl_fast.methods.setup import Setup
from nlcl_fast.samplers.rainbow import VOTES, admit_spread, uncertainty


class RainbowSettings(RehearsingSettings, frozen=True):
    batch: Batch = 8
    minibatch: Batch = 16
    online_lr: float = Field(0.005, gt=0)


class Rainbow(Rehearsing[RainbowSettings]):
    settings_type = RainbowSettings
    privileges = "task boundaries", "a whole task"
    saved = *Rehearsing.saved, "task", "task_start"

    def __init__(self, setup: Setup, settings: RainbowSettings) -> None:
        super().__init__(setup, settings)
        self.task, self.task_start = self.new_store(None), 0
        self.memory_epochs += 1

    @property
    def stored(self) -> int:
        return min(self.task_start, self.memory.capacity)

    def learn(self, x: Tensor, y: Tensor, positions: Tensor) -> None:
        self.reserve(self.task, len(x), since=self.task_start)
        self.task.write(positions - self.task_start, y, {"samples": x, "positions": positions})
        self._graphed_step(x, y, positions, *self.step_arguments(len(x)))

    def step_arguments(self, arriving: int) -> tuple[int]:
        return (self.replayed(),)

    def step(self, x: Tensor, y: Tensor, positions: Tensor, replayed: int) -> None:
        self.train_on(*self.with_replay(self.views.strong(x, torch.arange(len(x), device=self.device)), y, replayed))

    def end_task(self) -> Iterator[int]:
        if arrived := self.offered - self.task_start:
            columns = {name: column[:arrived] for name, column in self.task.columns.items()}
            self.reserve(self.memory, arrived)
            unsure = torch.cat([self._uncertainty(part) for part in self.memory.pooled(columns["samples"]).split(64)])
            labels = self.task.labels[:arrived].clone()
            self.empty(self.task)
            admit_spread(self.memory, labels, columns, self.engine.generator, unsure)
            self.task_start = self.offered
        return super().end_task()

    def rehearse(self, epoch: int) -> None:
        self.restart_at(epoch - 1)
        self.plain_epoch(self.settings.minibatch)

    def _uncertainty(self, samples: Tensor) -> Tensor:
        index = torch.arange(len(samples), device=self.device).repeat(VOTES)
        return uncertainty(self.predict(self.views.strong(samples, index)).unflatten(0, (VOTES, -1)))
