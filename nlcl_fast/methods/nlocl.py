"""NLOCL: split each chunk by loss, then fine-tune on the clean side's labels and the noisy side's pictures."""

import math
from collections.abc import Iterator
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from nlcl_fast import ops
from nlcl_fast.engine import SGD, MovingAverage, cosine, together
from nlcl_fast.losses import PrototypeLoss, QueueLoss
from nlcl_fast.methods.base import Method
from nlcl_fast.methods.settings import MAX_BATCH, Batch, Length, Settings
from nlcl_fast.methods.setup import Setup
from nlcl_fast.models.heads import Embedded
from nlcl_fast.samplers import SlotStore
from nlcl_fast.samplers.nlocl import NLOCLPolicy, Picks


class NLOCLSettings(Settings, frozen=True):
    batch: Batch = 500
    minibatch: Batch = 64
    warmup_epochs: Length = 15
    warmup_lr: float = Field(0.002, gt=0)
    epochs: Length = 20
    lr: float = Field(0.025, gt=0)
    least_lr: float = Field(0.001, ge=0)
    weight_decay: float = Field(5e-4, ge=0)

    threshold: float | None = None
    keep_clean: Batch = 25
    keep_noisy: int = Field(50, ge=0, le=MAX_BATCH)
    picks: Picks = "balanced"
    use_noisy: bool = True
    mixup: int = Field(4, gt=0, le=1000)
    mix_samples: bool = True
    reset_soft_labels: bool = False

    lambda_u: float = Field(0.25, ge=0)
    lambda_slcor: float = Field(0.25, ge=0)
    lambda_supcl: float = Field(0.25, ge=0)
    lambda_proto: float = Field(0.25, ge=0)
    lambda_unsup: float = Field(0.25, ge=0)
    temperature: float = Field(0.1, gt=0)
    embedding: int = Field(128, gt=0, le=16_384)
    queue: int = Field(1024, gt=0, le=2**20)
    gate: float = math.log(2)
    momentum: float = Field(0.999, ge=0, le=1)
    label_momentum: float = Field(0.9, ge=0, le=1)


class NLOCL(Method[NLOCLSettings]):
    """`memory` is the clean replay buffer, and `noisy` the other. The current chunk lies in the spare rows of both."""

    settings_type = NLOCLSettings
    gpu_model = "preact-resnet18"
    default_memory = None
    standardises = embeds = True
    defaults_for: ClassVar = {"pretrained": {"warmup_lr": 1e-4, "lr": 1e-3, "least_lr": 4e-5}, "demo": {"batch": 100}}
    saved = *Method.saved, "noisy", "seen", "projection", "prototypes"

    def __init__(self, setup: Setup, settings: NLOCLSettings) -> None:
        self.policy = NLOCLPolicy(
            settings.keep_clean, settings.keep_noisy * settings.use_noisy, settings.threshold, settings.picks
        )
        clean_capacity, noisy_capacity = self.policy.capacities(setup.capacity)
        super().__init__(setup._replace(capacity=clean_capacity), settings)
        self.noisy = self.new_store(noisy_capacity)
        self.noisy.add_column("soft_labels", (self.classes,), torch.float32)
        self.seen = torch.zeros(self.classes, dtype=torch.bool, device=self.device)

        self.net1 = self.engine.place(Embedded(self.model, settings.embedding, seed=self.engine.seed))
        self.projection = self.net1.projection
        self.net2 = MovingAverage(self.net1)
        self.optimiser = SGD(self.net1, settings.warmup_lr, momentum=0.9, weight_decay=settings.weight_decay)
        prototypes = PrototypeLoss(
            self.classes, settings.embedding, settings.temperature, settings.momentum, settings.gate
        )
        self.prototypes = prototypes.to(self.device)
        self.queue = QueueLoss(settings.queue, settings.embedding, settings.temperature).to(self.device)

        self._warm_up_step = self.training_step(self._warm_up_on)
        self._fine_tune_step = self.training_step(self._fine_tune_on)

    def learn(self, x: Tensor, y: Tensor, positions: Tensor) -> None:
        """Algorithm 2, for one chunk."""
        self._warm_up(x, y)

        logits, embeddings = self.outputs(self.net1, x)
        self.seen[y] = True
        clean, noisy = self.policy.separate(ops.masked_mse(self.masked(logits), y, self.seen), y, self.engine.generator)
        self.prototypes.start(embeddings, y.where(clean.members, ops.PADDING))

        self.reserve(self.memory, min(len(x), self.policy.keep_clean))
        self.reserve(self.noisy, min(len(x), self.policy.keep_noisy))
        columns = {"samples": x, "positions": positions}
        clean_rows = self._join(self.memory, clean.members, clean.admit(self.memory, y, columns))
        columns["soft_labels"] = self.one_hot(y)
        noisy_rows = self._join(self.noisy, noisy.members, noisy.admit(self.noisy, y, columns))
        self._fine_tune(clean_rows, noisy_rows if self.settings.use_noisy else noisy_rows[:0])

    def trust(self, store: SlotStore, slots: Tensor) -> None:
        super().trust(store, slots)
        if store is self.noisy:
            store.columns["soft_labels"][slots] = self.one_hot(store.labels[slots])

    def _warm_up(self, x: Tensor, y: Tensor) -> None:
        self.optimiser.forget_momentum()
        self.optimiser.set_lr(self.settings.warmup_lr)
        for _ in range(self.settings.warmup_epochs):
            for index in self._shuffled(torch.arange(len(x), device=self.device)):
                self._warm_up_step(x, y, *self.engine.pad(self.settings.minibatch, index))

    def _warm_up_on(self, x: Tensor, y: Tensor, index: Tensor, padded: bool) -> None:
        real, rows = index >= 0, index.clamp(min=0)
        inputs = self.views.inputs(self.views.weak(x, rows))
        logits = self.logits(inputs, real if padded else None)
        self.engine.descend(_mean_loss(logits, self.one_hot(y[rows]) * real[:, None], real), self.optimiser)

    def _fine_tune(self, clean_rows: Tensor, noisy_rows: Tensor) -> None:
        """Algorithm 1. An epoch is one pass over the clean set, while the noisy set cycles."""
        settings = self.settings
        self.net2.restart()
        self.queue.clear()
        self.optimiser.forget_momentum()
        if settings.reset_soft_labels:
            self.noisy.columns["soft_labels"][noisy_rows] = self.one_hot(self.noisy.labels_at(noisy_rows))

        noisy_batches = self._endless(noisy_rows)
        for epoch in range(settings.epochs):
            self.optimiser.set_lr(cosine(epoch / settings.epochs, settings.lr, settings.least_lr))
            for clean in self._shuffled(clean_rows):
                self._fine_tune_step(*self.engine.pad(settings.minibatch, clean, next(noisy_batches)))

    def _fine_tune_on(self, clean: Tensor, noisy: Tensor, padded: bool) -> None:
        pictures, noisy_rows = self.noisy.columns["samples"], noisy.clamp(min=0)
        (mixed, targets), strong, weak = together(
            lambda: self._mix_up(clean),
            lambda: self.views.inputs(self.views.strong(pictures, noisy_rows)),
            lambda: self.views.inputs(self.views.weak(pictures, noisy_rows)),
        )
        real = torch.cat([clean, noisy]) >= 0 if padded else None
        (_, keys), (logits, embeddings) = together(
            lambda: self.engine.infer(self.net2.model, weak),
            lambda: self.engine.forward(self.net1, torch.cat([mixed, strong]), real),
        )

        logits, first_noisy = self.masked(logits), len(clean)
        clean_loss = _mean_loss(logits[:first_noisy], targets, clean >= 0)  # Eq. 9
        noisy_loss = self._noisy_loss(noisy, logits[first_noisy:], embeddings[first_noisy:], keys)
        self.engine.descend(clean_loss + self.settings.lambda_u * noisy_loss, self.optimiser)  # Eq. 18
        self.net2.update(1 - self.settings.momentum)

    def _mix_up(self, index: Tensor) -> tuple[Tensor, Tensor]:
        """Eqs. 7 and 8: blend weak views of neighbours in the batch or, without `mix_samples`, of one sample."""
        count, rows = len(index), index.clamp(min=0)
        partners = torch.where(index.roll(1) >= 0, rows.roll(1), rows) if self.settings.mix_samples else rows
        both = torch.cat([rows, partners])
        share = ops.draw_mixup_share(self.settings.mixup, self.device, generator=self.engine.generator)

        mix = ops.mixup(torch.arange(2 * count, device=self.device).roll(count), share.expand(2 * count))
        inputs = self.views.inputs(self.views.weak(self.samples, both), mix)[:count]
        targets = self.one_hot(self.memory.labels_at(both))
        return inputs, targets[:count].lerp(targets[count:], share) * (index >= 0)[:, None]

    def _noisy_loss(self, index: Tensor, logits: Tensor, embeddings: Tensor, keys: Tensor) -> Tensor:
        """Eq. 17, and the updates of the soft labels, the prototypes and the queue."""
        settings, real = self.settings, index >= 0
        soft = ops.average_soft_labels(
            self.noisy.columns["soft_labels"], index, logits, settings.label_momentum
        )  # Eq. 11
        labels, keys = soft.argmax(1).where(real, ops.PADDING), keys * real[:, None]

        corrected = _mean_loss(logits, soft, real)  # Eq. 12
        supervised = ops.supcon_loss(torch.cat([embeddings, keys]), labels.repeat(2), settings.temperature)  # Eq. 13
        prototypical = self.prototypes(embeddings, labels)  # Eq. 15
        unsupervised = self.queue(embeddings, keys)  # Eq. 16
        self.prototypes.update(embeddings, labels, logits.argmax(1))  # Eq. 14
        self.queue.push(keys, labels)
        return (
            settings.lambda_slcor * corrected
            + settings.lambda_supcl * supervised
            + settings.lambda_proto * prototypical
            + settings.lambda_unsup * unsupervised
        )

    def _join(self, store: SlotStore, members: Tensor, rows: Tensor) -> Tensor:
        """The rows of a replay buffer, and those of its side of the chunk that did not enter it."""
        return torch.cat([torch.arange(store.count(), device=self.device), rows[members & (rows >= store.capacity)]])

    def _shuffled(self, rows: Tensor) -> tuple[Tensor, ...]:
        """Minibatches. An empty set gives one that is empty."""
        order = torch.randperm(len(rows), device=self.device, generator=self.engine.generator)
        return rows[order].split(self.settings.minibatch)

    def _endless(self, rows: Tensor) -> Iterator[Tensor]:
        while True:
            yield from self._shuffled(rows)


def _mean_loss(logits: Tensor, targets: Tensor, real: Tensor) -> Tensor:
    """Cross-entropy, averaged over the real rows. The others have targets of zero."""
    return ops.soft_label_loss(logits, targets, reduction="sum") / real.sum().clamp(min=1)
