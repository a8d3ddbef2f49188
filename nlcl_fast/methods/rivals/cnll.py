"""CNLL, as its paper intends it: split each chunk by divergence, and learn the two sides by MixMatch."""

from collections.abc import Iterator
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from nlcl_fast import ops
from nlcl_fast.engine import SGD, cosine
from nlcl_fast.methods.base import Method
from nlcl_fast.methods.rivals.objectives import log_probabilities
from nlcl_fast.methods.settings import MAX_BATCH, Batch, Length, Settings
from nlcl_fast.methods.setup import Setup
from nlcl_fast.samplers import SlotStore
from nlcl_fast.samplers.cnll import label_divergence
from nlcl_fast.samplers.nlocl import NLOCLPolicy


class CNLLSettings(Settings, frozen=True):
    batch: Batch = 500
    minibatch: Batch = 64
    warmup_epochs: Length = 5
    warmup_lr: float = Field(0.0005, gt=0)
    epochs: Length = 10
    lr: float = Field(0.025, gt=0)
    least_lr: float = Field(0.02, ge=0)
    weight_decay: float = Field(5e-4, ge=0)
    keep_clean: Batch = 25
    keep_noisy: int = Field(50, ge=0, le=MAX_BATCH)
    asymmetric: bool = False


class CNLL(Method[CNLLSettings]):
    """`memory` and `noisy` are the replay buffers. Each side of a chunk also waits in a pool, until it is learned."""

    settings_type = CNLLSettings
    gpu_model = "preact-resnet18"
    default_memory = None
    standardises = True
    privileges = ("noise type",)
    defaults_for: ClassVar = {"pretrained": {"warmup_lr": 1e-4, "lr": 1e-3, "least_lr": 8e-4}, "demo": {"batch": 100}}
    saved = *Method.saved, "noisy", "clean_pool", "noisy_pool"

    def __init__(self, setup: Setup, settings: CNLLSettings) -> None:
        self.policy = NLOCLPolicy(settings.keep_clean, settings.keep_noisy, picks="lowest")
        clean_capacity, noisy_capacity = self.policy.capacities(setup.capacity)
        super().__init__(setup._replace(capacity=clean_capacity), settings)
        self.noisy, self.clean_pool, self.noisy_pool = map(self.new_store, (noisy_capacity, None, None))
        self.optimiser = SGD(self.model, settings.warmup_lr, 0.9, settings.weight_decay)
        self._unlabelled_weight = torch.zeros((), device=self.device)
        self._warm_up_step = self.training_step(self._warm_up_on)
        self._mix_match_step = self.training_step(self._mix_match_on)

    def learn(self, x: Tensor, y: Tensor, positions: Tensor) -> None:
        self.optimiser.forget_momentum()
        self.optimiser.set_lr(self.settings.warmup_lr)
        for _ in range(self.settings.warmup_epochs):
            for index in self.minibatches(len(x), 2 * self.settings.minibatch):
                self._warm_up_step(self.views.weak(x, index), y[index])

        clean, noisy = self.policy.separate(label_divergence(self.predict(x), y), y)
        columns = {"samples": x, "positions": positions}
        for side, replay, pool in (clean, self.memory, self.clean_pool), (noisy, self.noisy, self.noisy_pool):
            self.reserve(replay, len(x))
            self.reserve(pool, len(x))
            side.admit(replay, y, columns)
            pool.admit(y, side.scores, columns, wanted=side.members)
        if self.clean_pool.count() >= self.settings.batch:
            self._fine_tune()

    def end_task(self) -> Iterator[int]:
        if self.clean_pool.count():
            self._fine_tune()
        return super().end_task()

    def _warm_up_on(self, x: Tensor, y: Tensor) -> None:
        log_p = log_probabilities(self.logits(self.views.inputs(x)))
        # Asymmetric noise is easy to fit, so confidence is penalised.
        confidence = (log_p.exp() * log_p).sum(1).mean() if self.settings.asymmetric else 0
        self.engine.descend(cross_entropy(log_p, y) + confidence, self.optimiser)

    def _fine_tune(self) -> None:
        settings = self.settings
        (clean, labels), (noisy, _) = _joined(self.clean_pool, self.memory), _joined(self.noisy_pool, self.noisy)
        noisy = noisy if len(noisy) else clean
        steps = -(-len(clean) // settings.minibatch)
        self.optimiser.forget_momentum()
        for epoch in range(settings.epochs):
            self.optimiser.set_lr(cosine(epoch / settings.epochs, settings.lr, settings.least_lr))
            sides = (
                self.cycled(torch.arange(len(side), device=self.device), steps, settings.minibatch)
                for side in (clean, noisy)
            )
            for step, (labelled, unlabelled) in enumerate(zip(*sides, strict=True)):
                self._unlabelled_weight.fill_(3 * min(max(((epoch + step / steps) / settings.scale - 5) / 16, 0), 1))
                self._mix_match_step(clean[labelled], labels[labelled], noisy[unlabelled])
        self.empty(self.clean_pool)
        self.empty(self.noisy_pool)

    def _mix_match_on(self, x: Tensor, y: Tensor, unlabelled: Tensor) -> None:
        views, generator, twice = self.views, self.engine.generator, torch.arange(len(x), device=self.device).repeat(2)
        guesses = self.predict(views.weak(unlabelled, twice)).softmax(1, torch.float32).unflatten(0, (2, -1)).mean(0)
        targets = torch.cat([self.one_hot(y)[twice], normalize(guesses.square(), p=1)[twice]])
        partners = torch.rand(len(targets), device=self.device, generator=generator).argsort()
        share = ops.draw_mixup_share(4, self.device, generator=generator)
        stack = torch.cat([views.weak(x, twice), views.strong(unlabelled, twice)])
        logits = self.logits(views.inputs(stack, ops.mixup(partners, share.expand(len(targets)))))
        self.engine.descend(self.mix_match_loss(logits, targets.lerp(targets[partners], share)), self.optimiser)

    def mix_match_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The first half of the rows is labelled."""
        half, classes, probabilities = len(logits) // 2, (~self.unknown).sum(), logits.softmax(1, torch.float32)
        labelled = ops.soft_label_loss(logits[:half], targets[:half])
        unlabelled = (probabilities[half:] - targets[half:]).square().sum() / (half * classes)
        uneven = -((probabilities.mean(0) * classes).clamp(min=1e-30).log() * ~self.unknown).sum() / classes
        return labelled + self._unlabelled_weight * unlabelled + uneven


def _joined(*stores: SlotStore) -> tuple[Tensor, Tensor]:
    samples = [store.columns["samples"][: store.count()] for store in stores]
    return torch.cat(samples), torch.cat([store.labels[: store.count()] for store in stores])
