"""Alternate experience replay: epochs without replay let wrong labels stand out by their loss, and are then undone."""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from nlcl_fast import ops
from nlcl_fast.engine import SGD, Stash
from nlcl_fast.methods.base import Method
from nlcl_fast.methods.settings import Batch, Length, Settings
from nlcl_fast.methods.setup import Setup
from nlcl_fast.samplers.abs import admit_asymmetrically, lowest_share


class AERSettings(Settings, frozen=True):
    batch: Batch = 500
    minibatch: Batch = 32
    rounds: Length = 5
    """Of one forgetting epoch and one learning epoch."""
    lr: float = Field(0.1, gt=0)
    share: float = Field(0.25, gt=0, le=1)


class AER(Method[AERSettings]):
    settings_type = AERSettings
    gpu_model = "preact-resnet18"
    standardises = True
    defaults_for: ClassVar = {"pretrained": {"lr": 1e-3}, "demo": {"batch": 100}}
    saved = *Method.saved, "seen", "candidates"

    def __init__(self, setup: Setup, settings: AERSettings) -> None:
        super().__init__(setup, settings)
        self.optimiser, self._stash = SGD(self.model, settings.lr, momentum=0, weight_decay=0), Stash(self.model)
        self.seen, self._current = torch.zeros_like(self.unknown), torch.zeros_like(self.unknown)
        self.candidates = torch.zeros((), dtype=torch.int64, device=self.device)
        self._forgetting_step = self.training_step(self._forget_on)
        self._learning_step = self.training_step(self._learn_on)

    def learn(self, x: Tensor, y: Tensor, positions: Tensor) -> None:
        self.reserve(self.memory, len(x))
        self._current.zero_().index_fill_(0, y, True)
        self.seen |= self._current
        for turn in range(self.settings.rounds):
            self._stash.take()
            for index in self.minibatches(len(x), self.settings.minibatch):
                self._forgetting_step(x[index], y[index], positions[index])
            if self.offered or turn:
                self._stash.put_back()
            replayed = min(self.settings.minibatch, self.stored)
            for index in self.minibatches(len(x), self.settings.minibatch):
                self._learning_step(x[index], y[index], replayed)

    def stream_loss(self, logits: Tensor, y: Tensor) -> Tensor:
        """Earlier classes that the batch lacks are masked, so that it cannot push them down."""
        return cross_entropy(logits.float().masked_fill(self.seen.index_fill(0, y, False), -torch.inf), y)

    def _forget_on(self, x: Tensor, y: Tensor, positions: Tensor) -> None:
        memory = self.memory
        losses = self._review(memory.draw(min(self.settings.minibatch, memory.capacity), self.engine.generator), x, y)
        self.engine.descend(self.stream_loss(self.logits(self.views.inputs(self._weak(x))), y), self.optimiser)

        held = ((positions[:, None] == self.positions[: memory.capacity]) & (memory.labels >= 0)).any(1)
        offers = y.where(lowest_share(losses, self.settings.share) & ~held, ops.PADDING)
        columns = {"samples": x, "positions": positions}
        admit_asymmetrically(memory, offers, columns, self.engine.generator, losses, self._current, self.candidates)

    def _learn_on(self, x: Tensor, y: Tensor, replayed: int) -> None:
        slots = self.memory.draw(replayed, self.engine.generator)
        self._review(slots, x[:0], y[:0])
        logits = self.logits(self.views.inputs(self._weak(torch.cat([x, self.samples[slots]]))))
        memory_loss = cross_entropy(logits[len(x) :].float(), self.memory.labels[slots])
        self.engine.descend(self.stream_loss(logits[: len(x)], y) + memory_loss, self.optimiser)

    def _review(self, slots: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """Refresh the losses of these slots, and return those of the arrivals."""
        labels = torch.cat([self.memory.labels[slots].clamp(min=0), y])
        losses = ops.tta_loss(self.predict(torch.cat([self.samples[slots], x]))[None], labels)
        self.memory.rescore(slots, losses[: len(slots)])
        return losses[len(slots) :]

    def _weak(self, samples: Tensor) -> Tensor:
        return self.views.weak(samples, torch.arange(len(samples), device=self.device))
