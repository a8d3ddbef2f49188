"""NLOCL: split each chunk by loss, then fine-tune on the clean side's labels and the noisy side's pictures."""

import math
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from nlcl_fast import ops
from nlcl_fast.engine import SGD, MovingAverage, cosine, together
from nlcl_fast.losses import PrototypeLoss, QueueLoss, SupConLoss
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


class _Noisy(NamedTuple):
    """Net 1's outputs for the noisy rows, Net 2's `keys`, and the `soft` labels with their likeliest classes."""

    logits: Tensor
    embeddings: Tensor
    keys: Tensor
    soft: Tensor
    labels: Tensor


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
        self._supcon = SupConLoss(settings.temperature)

        noisy_weights = settings.lambda_slcor, settings.lambda_proto, settings.lambda_unsup, settings.lambda_supcl
        self._weights = torch.tensor([1, *[settings.lambda_u * each for each in noisy_weights]], device=self.device)
        self._warm_up_loop = self.training_loop(self._warm_up_batch, self._warm_up_on)
        self._fine_tune_loop = self.training_loop(self._fine_tune_batch, self._fine_tune_on)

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
        rows, settings = torch.arange(len(x), device=self.device), self.settings
        batches = (index for _ in range(settings.warmup_epochs) for index in self._shuffled(rows))
        self._warm_up_loop((x, y, *self.engine.pad(settings.minibatch, index)) for index in batches)

    def _warm_up_batch(self, x: Tensor, y: Tensor, index: Tensor, padded: bool) -> tuple[Tensor, Tensor, Tensor, bool]:
        real, rows = index >= 0, index.clamp(min=0)
        return self.views.inputs(self.views.weak(x, rows)), self.one_hot(y[rows]) * real[:, None], real, padded

    def _warm_up_on(self, inputs: Tensor, targets: Tensor, real: Tensor, padded: bool) -> None:
        self.engine.descend(_mean_loss(self.logits(inputs, real if padded else None), targets, real), self.optimiser)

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
            self._fine_tune_loop(
                self.engine.pad(settings.minibatch, clean, next(noisy_batches)) for clean in self._shuffled(clean_rows)
            )

    def _fine_tune_batch(self, clean: Tensor, noisy: Tensor, padded: bool) -> tuple[*tuple[Tensor, ...], bool]:
        mixed, targets = self._mix_up(clean)
        pictures, noisy_rows = self.noisy.columns["samples"], noisy.clamp(min=0)
        strong = self.views.inputs(self.views.strong(pictures, noisy_rows))
        weak = self.views.inputs(self.views.weak(pictures, noisy_rows))
        return torch.cat([clean, noisy]), torch.cat([mixed, strong]), weak, targets, padded

    def _fine_tune_on(self, index: Tensor, inputs: Tensor, weak: Tensor, targets: Tensor, padded: bool) -> None:
        """The clean rows come first."""
        real, sizes = index >= 0, [len(targets), len(weak)]
        (_, keys), (logits, embeddings) = together(
            lambda: self.engine.infer(self.net2.model, weak),
            lambda: self.engine.forward(self.net1, inputs, real if padded else None),
        )
        clean_logits, noisy_logits = self.masked(logits).split(sizes)
        noisy = self._correct(index[len(targets) :], noisy_logits, embeddings[len(targets) :], keys)
        self.engine.descend(self._loss(clean_logits, targets, noisy, *real.split(sizes)), self.optimiser)
        together(lambda: self._remember(noisy), lambda: self.net2.update(1 - self.settings.momentum))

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

    def _correct(self, index: Tensor, logits: Tensor, embeddings: Tensor, keys: Tensor) -> _Noisy:
        """Eq. 11."""
        real = index >= 0
        soft = ops.average_soft_labels(self.noisy.columns["soft_labels"], index, logits, self.settings.label_momentum)
        return _Noisy(logits, embeddings, keys * real[:, None], soft, soft.argmax(1).where(real, ops.PADDING))

    def _loss(self, logits: Tensor, targets: Tensor, noisy: _Noisy, real: Tensor, real_noisy: Tensor) -> Tensor:
        """Eqs. 17 and 18."""
        losses = together(
            lambda: _mean_loss(logits, targets, real),  # Eq. 9
            lambda: _mean_loss(noisy.logits, noisy.soft, real_noisy),  # Eq. 12
            lambda: self.prototypes(noisy.embeddings, noisy.labels),  # Eq. 15
            lambda: self.queue(noisy.embeddings, noisy.keys),  # Eq. 16
            lambda: self._supcon(torch.cat([noisy.embeddings, noisy.keys]), noisy.labels.repeat(2)),  # Eq. 13
        )
        return (torch.stack(losses) * self._weights).sum()

    def _remember(self, noisy: _Noisy) -> None:
        self.prototypes.update(noisy.embeddings, noisy.labels, noisy.logits.argmax(1))  # Eq. 14
        self.queue.push(noisy.keys, noisy.labels)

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
