"""Self-purified replay: learn features without labels, and keep the samples that are central among their label's."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import clip_grad_value_

from nlcl_fast import ops
from nlcl_fast.engine import Adam, Stash, cosine
from nlcl_fast.methods.base import Method
from nlcl_fast.methods.settings import Batch, Length, Settings
from nlcl_fast.methods.setup import Setup
from nlcl_fast.models.heads import Embedded
from nlcl_fast.samplers.spr import MAX_FILTERED, admit_central


class SPRSettings(Settings, frozen=True):
    batch: int = Field(500, gt=0, le=MAX_FILTERED)
    """The delay buffer."""
    expert_steps: Length = 4000
    base_epochs: Length = 3000
    base_batch: int = Field(500, gt=1, le=MAX_FILTERED)
    lr: float = Field(3e-4, gt=0)
    temperature: float = Field(0.5, gt=0)
    epochs: int = Field(50, ge=0)
    minibatch: Batch = 16
    classifier_lr: float = Field(0.002, gt=0)


class SPR(Method[SPRSettings]):
    """The expert filters, the base gathers features, and the model is the base, tuned on the memory's labels."""

    settings_type = SPRSettings
    gpu_model = "preact-resnet18"
    standardises = embeds = trains_last = True
    defaults_for: ClassVar = {
        "pretrained": {"lr": 1e-5, "classifier_lr": 1e-4},
        "demo": {"batch": 100, "base_batch": 100},
        "mnist": {"batch": 300, "base_batch": 300},
        "cifar100": {"batch": 1250, "base_batch": 250},
    }
    saved = *Method.saved, "base", "untrained", "arrivals", "tuner"

    def __init__(self, setup: Setup, settings: SPRSettings) -> None:
        super().__init__(setup, settings)
        self._lr = torch.zeros((), device=self.device)
        self.expert, self.base = (
            self.engine.place(Embedded(deepcopy(self.model), 512, 256, seed=self.engine.seed + n)) for n in range(2)
        )
        self.untrained = Stash(self.expert)
        self._expert_optimiser, self._base_optimiser, self.tuner = (
            Adam(network.parameters(), self._lr) for network in (self.expert, self.base, self.model)
        )
        self._expert_step = self.training_step(partial(self._contrast_on, self.expert, self._expert_optimiser))
        self._base_step = self.training_step(partial(self._contrast_on, self.base, self._base_optimiser))
        self._tuning_step = self.training_step(self._tune_on)
        self.arrivals = torch.zeros(self.classes, dtype=torch.int64, device=self.device)
        self.memory_epochs = settings.epochs

    def learn(self, x: Tensor, y: Tensor, positions: Tensor) -> None:
        self.untrained.put_back()
        self._anneal(self._expert_optimiser, self.settings.expert_steps, partial(self._expert_step, x))
        replays = self.stored == self.memory.limit
        self._anneal(self._base_optimiser, self.settings.base_epochs, partial(self._base_epoch, x, replays))

        self.reserve(self.memory, len(x))
        columns, features = {"samples": x, "positions": positions}, self.outputs(self.expert, x)[1]
        admit_central(self.memory, y, columns, self.engine.generator, features, self.arrivals)

    def _anneal(self, optimiser: Adam, rounds: int, train: Callable[[], None]) -> None:
        optimiser.forget_momentum()
        for done in range(rounds):
            self._lr.fill_(cosine(done / rounds, self.settings.lr, 0))
            train()

    def _base_epoch(self, x: Tensor, replays: bool) -> None:
        """Once the memory is full, it gives half of each batch."""
        replayed = min(self.settings.base_batch // 2, self.memory.capacity) * replays
        for index in self.minibatches(len(x), self.settings.base_batch - replayed):
            self._base_step(torch.cat([x[index], self.samples[self.memory.draw(replayed, self.engine.generator)]]))

    def _contrast_on(self, network: nn.Module, optimiser: Adam, samples: Tensor) -> None:
        """NT-Xent, which is supervised contrast with a class for each sample."""
        twice = torch.arange(len(samples), device=self.device).repeat(2)
        _, projections = self.engine.forward(network, self.views.contrasted_inputs(samples, twice))
        self.engine.descend(ops.supcon_loss(projections, twice, self.settings.temperature), optimiser)

    def rehearse(self, epoch: int) -> None:
        if epoch == 0:  # No loss has reached the base's classifier, so this also gives a new one.
            self.model.load_state_dict(self.base.get_submodule("model").state_dict())
            self.tuner.forget_momentum()
        batches = self.minibatches(self.stored, self.settings.minibatch)
        for step, slots in enumerate(batches, epoch * len(batches)):
            self._lr.fill_(self.settings.classifier_lr * 0.1 ** (step // 300))
            self._tuning_step(slots)

    def _tune_on(self, slots: Tensor) -> None:
        loss = cross_entropy(self.logits(self.views.inputs(self.samples[slots])).float(), self.memory.labels[slots])
        self.engine.descend(loss, self.tuner, adjust=lambda: clip_grad_value_(self.model.parameters(), 0.5, True))
